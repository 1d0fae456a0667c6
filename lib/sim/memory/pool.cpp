#include "sim/memory/pool.hpp"

#include <algorithm>
#include <array>

#include "sim/capture.hpp"
#include "sim/handles.hpp"

namespace gpubuf::sim::detail {
namespace {

struct DevicePools {
  cudaMemPool_t initial = nullptr;
  cudaMemPool_t chosen = nullptr;
};

auto& pools() { return immortal<HandleTable<cudaMemPool_t, Pool>>(); }

DevicePools& pools_of(int device) {
  require(device_at(checked_device(device)).features.memory_pools, cudaErrorNotSupported);
  return immortal<std::array<DevicePools, max_devices>>()[static_cast<std::size_t>(device)];
}

Region describe_allocation(Region::Kind kind, std::shared_ptr<const AddressRange> range) {
  return {.kind = kind,
          .device = range->device,
          .begin = range->begin,
          .size = range->size,
          .storage = std::make_shared<Storage>(range->size),
          .range = range};
}

void add_in_order(Region region, Stream& stream) {
  append(stream, {});
  region.allocated = stream.head.last;
  add_region(std::move(region));
}

std::uintptr_t capture_allocation(std::size_t bytes, const Pool& pool, Stream& stream) {
  require(bytes <= device_at(pool.device).memory_limit, cudaErrorMemoryAllocation);
  const auto range =
      std::make_shared<AddressRange>(AddressRange::Purpose::graph_allocation, pool.device, bytes);
  add_node(stream, [range, access = pool.access](Stream& lane) {
    Region region = describe_allocation(Region::Kind::graph, range);
    region.readers = region.writers = access;
    region.charge = std::make_shared<Charge>(range->device, range->size);
    add_in_order(std::move(region), lane);
  });
  auto& graph = *stream.captured.capture->graph;
  graph.allocations.push_back(range->begin);
  graph.has_memory_nodes = true;
  return range->begin;
}

}  // namespace

void Pool::take(std::size_t bytes) {
  require(bytes <= device_at(device).memory_limit, cudaErrorMemoryAllocation);
  const std::size_t needed = round_up(used + bytes, page_bytes);
  require(max_size == 0 || needed <= round_up(max_size, page_bytes), cudaErrorMemoryAllocation);
  if (needed > reserved) {
    charge(device, needed - reserved);
    reserved = needed;
  }
  used += bytes;
  used_high = std::max(used_high, used);
  reserved_high = std::max(reserved_high, reserved);
}

void Pool::give_back(std::size_t bytes) noexcept { used -= bytes; }

void Pool::trim(std::size_t keep_bytes) noexcept {
  if (keep_bytes >= reserved) return;
  const std::size_t kept = round_up(std::max<std::size_t>(used, keep_bytes), page_bytes);
  refund(device, reserved - kept);
  reserved = kept;
}

cudaMemPool_t create_pool(int device, std::size_t max_bytes) {
  require(device_at(checked_device(device)).features.memory_pools, cudaErrorNotSupported);
  return pools().add(std::make_shared<Pool>(device, std::min(max_bytes, SIZE_MAX / 2)));
}

void destroy_pool(cudaMemPool_t handle) {
  const auto pool = find_pool(handle);
  auto& of_device = pools_of(pool->device);
  require(handle != of_device.initial);
  if (handle == of_device.chosen) of_device.chosen = nullptr;
  pools().live.erase(handle);
}

std::shared_ptr<Pool> find_pool(cudaMemPool_t handle) {
  require(handle != nullptr);
  return pools().find(handle, "memory pool");
}

cudaMemPool_t default_pool(int device) {
  auto& initial = pools_of(device).initial;
  if (initial == nullptr) initial = create_pool(device, 0);
  return initial;
}

cudaMemPool_t current_pool(int device) {
  const cudaMemPool_t chosen = pools_of(device).chosen;
  return chosen != nullptr ? chosen : default_pool(device);
}

void set_current_pool(int device, cudaMemPool_t handle) {
  require(find_pool(handle)->device == device);
  pools_of(device).chosen = handle;
}

void trim_pools_to_threshold() {
  for (const auto& [handle, pool] : pools().live) pool->trim(pool->release_threshold);
}

void* allocate_async(std::size_t bytes, cudaMemPool_t handle, Stream& stream) {
  const auto pool = find_pool(handle);
  if (bytes == 0) return nullptr;
  if (is_capturing(stream)) return to_pointer(capture_allocation(bytes, *pool, stream));
  forbid_unsafe_call();
  order_implicitly(stream);
  const auto range =
      std::make_shared<AddressRange>(AddressRange::Purpose::allocation, pool->device, bytes);
  Region region = describe_allocation(Region::Kind::pool, range);
  pool->take(bytes);
  region.pool = pool;
  add_in_order(std::move(region), stream);
  return to_pointer(range->begin);
}

void free_async(std::uintptr_t address, Stream& stream) {
  if (is_capturing(stream)) {
    const AddressRange* range = graph_range_at(address);
    require(range != nullptr && range->begin == address);
    add_node(stream, [address](Stream& lane) { free_in_order(region_to_free(address), lane); });
    stream.captured.capture->graph->has_memory_nodes = true;
    return;
  }
  forbid_unsafe_call();
  const auto region = region_to_free(address);
  require(!region->host_can_read() && region->kind != Region::Kind::mapped);
  order_implicitly(stream);
  free_in_order(region, stream);
}

void free_in_order(const RegionPtr& region, Stream& stream) {
  append(stream, {.device_work = [region] { release(*region); }});
  retire(*region, stream.head);
}

}  // namespace gpubuf::sim::detail

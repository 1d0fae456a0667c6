// The driver's memory pools, and allocating and freeing in stream order.
#pragma once

#include "sim/memory/region.hpp"
#include "sim/stream.hpp"

namespace gpubuf::sim::detail {

// Only the counters of a pool: every allocation has storage and an address of its own.
struct Pool {
  Pool(int on_device, std::size_t max_bytes)
      : device(on_device), max_size(max_bytes), access(only(on_device)) {}
  ~Pool() { refund(device, reserved); }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  void take(std::size_t bytes);
  void give_back(std::size_t bytes) noexcept;
  void trim(std::size_t keep_bytes) noexcept;

  int device;
  std::size_t max_size;  // 0 for no limit
  DeviceSet access;
  std::uint64_t release_threshold = 0;
  std::uint64_t used = 0;
  std::uint64_t used_high = 0;
  std::uint64_t reserved = 0;
  std::uint64_t reserved_high = 0;
  int follow_event_dependencies = 1;
  int allow_opportunistic = 1;
  int allow_internal_dependencies = 1;
};

cudaMemPool_t create_pool(int device, std::size_t max_bytes);
void destroy_pool(cudaMemPool_t handle);
std::shared_ptr<Pool> find_pool(cudaMemPool_t handle);
cudaMemPool_t default_pool(int device);
cudaMemPool_t current_pool(int device);
void set_current_pool(int device, cudaMemPool_t handle);

// What a pool does at every synchronize.
void trim_pools_to_threshold();

void* allocate_async(std::size_t bytes, cudaMemPool_t handle, Stream& stream);
void free_async(std::uintptr_t address, Stream& stream);
void free_in_order(const RegionPtr& region, Stream& stream);

}  // namespace gpubuf::sim::detail

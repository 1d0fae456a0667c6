#include "python/torch_allocator.hpp"

#include <array>
#include <gpubuf/error.hpp>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <utility>

#include "base/process.hpp"
#include "base/report.hpp"
#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "python/streams.hpp"

namespace gpubuf::python {
namespace {

using namespace detail;

constexpr std::size_t torch_alignment = 512;

struct Segment {
  DevicePool pool;
  Stream stream;
  std::size_t bytes;
};

struct Registry {
  std::mutex mutex;  // guards the rest, and is never held while a pool is called or released
  std::array<std::optional<DevicePool>, TorchAllocator::max_count> pools;
  std::size_t next_slot = 0;  // they take turns, so that a stale function is likely to find no pool
  std::map<void*, Segment> segments;
};

// PyTorch frees memory until the process ends.
Registry& registry() { return immortal<Registry>(); }

DevicePool pool_in(std::size_t slot) {
  const std::lock_guard lock(registry().mutex);
  const std::optional<DevicePool>& pool = registry().pools[slot];
  if (!pool) throw std::invalid_argument("gpubuf: this MemPool has been dropped");
  return *pool;
}

void* allocate_from(std::size_t slot, std::size_t bytes, int device) try {
  refuse_if_forked();
  const DevicePool pool = pool_in(slot);
  if (device != pool.device()) {
    throw std::invalid_argument(
        formatted("gpubuf: PyTorch wants {} bytes on device {} from a pool on device {}", bytes,
                  device, pool.device()));
  }
  // Not PyTorch's stream, which may be in a capture: the segment outlives any graph.
  const Stream stream = own_stream(device);
  void* const data = pool.allocate(bytes, stream, torch_alignment);
  if (data == nullptr) return nullptr;
  try {
    stream.synchronize();
    const std::lock_guard lock(registry().mutex);
    registry().segments.emplace(data, Segment{pool, stream, bytes});
  } catch (...) {
    pool.deallocate(data, bytes, stream);
    throw;
  }
  return data;
} catch (const OutOfMemory&) {
  return nullptr;
}

template <std::size_t... Slots>
constexpr auto functions_for(std::index_sequence<Slots...>) {
  return std::array<TorchAllocator::Allocate, sizeof...(Slots)>{
      [](std::size_t bytes, int device, cudaStream_t) {
        return allocate_from(Slots, bytes, device);
      }...};
}

std::size_t take_slot(const DevicePool& pool) {
  refuse_if_forked();
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  for (std::size_t tried = 0; tried < all.pools.size(); ++tried) {
    const std::size_t slot = all.next_slot++ % all.pools.size();
    if (all.pools[slot]) continue;
    all.pools[slot] = pool;
    return slot;
  }
  throw std::runtime_error(
      formatted("gpubuf: at most {} MemPools can exist at once", all.pools.size()));
}

}  // namespace

TorchAllocator::TorchAllocator(const DevicePool& pool) : slot_(take_slot(pool)) {}

TorchAllocator::~TorchAllocator() {
  if (!running()) return;
  std::optional<DevicePool> released_after_the_lock;
  const std::lock_guard lock(registry().mutex);
  released_after_the_lock.swap(registry().pools[slot_]);
}

TorchAllocator::Allocate TorchAllocator::allocate_function() const noexcept {
  static constexpr auto functions = functions_for(std::make_index_sequence<max_count>());
  return functions[slot_];
}

void TorchAllocator::free(void* data, std::size_t, int, cudaStream_t) noexcept {
  if (!running()) return;
  std::unique_lock lock(registry().mutex);
  const auto entry = registry().segments.extract(data);
  lock.unlock();
  if (!entry) return;
  const Segment& segment = entry.mapped();
  retry_or_report([&] {
    wait_for_device(segment.pool.device());
    segment.pool.deallocate(data, segment.bytes, segment.stream);
  });
}

}  // namespace gpubuf::python

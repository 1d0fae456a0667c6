// CUB's caching allocator.
#include <cub/util_allocator.cuh>

#include "allocators/contenders.hpp"

namespace bench {
namespace {

class Cub {
public:
  // The defaults cache nothing above 2 MiB. These bins are every power of two from 256 B.
  explicit Cub(std::size_t max_cached_bytes) : allocator_(2, 8, 40, max_cached_bytes) {}

  void* get(std::size_t bytes, cudaStream_t stream) {
    void* data = nullptr;
    check(allocator_.DeviceAllocate(&data, bytes, stream), "DeviceAllocate");
    return data;
  }
  void put(void* data, std::size_t, cudaStream_t) { allocator_.DeviceFree(data); }

  // It keeps no peak, but gives memory back only when the cache is full.
  std::size_t peak_reserved() {
    return allocator_.cached_bytes[0].free + allocator_.cached_bytes[0].live;
  }

private:
  cub::CachingDeviceAllocator allocator_;
};

}  // namespace

std::unique_ptr<Replay> cub_caching(const Workload& workload) {
  return replay_pointers<Cub>(workload, 3 * workload.peak_bytes + 256 * mib);
}

}  // namespace bench

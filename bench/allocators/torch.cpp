// PyTorch's caching allocator, through its cheapest entry points.
#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>

#include "allocators/contenders.hpp"

namespace bench {
namespace {

namespace caching = c10::cuda::CUDACachingAllocator;

class Torch {
public:
  explicit Torch(bool expandable) {
    caching::init(c10::cuda::device_count());
    c10::CachingAllocator::setAllocatorSettings(expandable ? "expandable_segments:True"
                                                           : "expandable_segments:False");
    caching::resetPeakStats(0);
  }
  Torch(const Torch&) = delete;
  Torch& operator=(const Torch&) = delete;
  ~Torch() {
    try {
      caching::emptyCache();
    } catch (const std::exception&) {  // the device has failed, which the next row reports
    }
  }

  static void* get(std::size_t bytes, cudaStream_t stream) {
    return caching::raw_alloc_with_stream(bytes, stream);
  }
  static void put(void* data, std::size_t, cudaStream_t) { caching::raw_delete(data); }

  static std::size_t peak_reserved() {
    const auto all = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    return static_cast<std::size_t>(caching::getDeviceStats(0).reserved_bytes[all].peak);
  }
};

}  // namespace

std::unique_ptr<Replay> torch_caching(const Workload& workload) {
  return replay_pointers<Torch>(workload, false);
}

std::unique_ptr<Replay> torch_expandable(const Workload& workload) {
  return replay_pointers<Torch>(workload, true);
}

}  // namespace bench

// PyTorch's caching allocator, through its cheapest entry points.
#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include <algorithm>
#include <gpubuf/error.hpp>

#include "allocators/contenders.hpp"
#include "allocators/pool.hpp"

// c10 needs this to record an event. libtorch_cuda would call it, and no header declares it.
namespace c10::cuda::_internal {  // NOLINT(bugprone-reserved-identifier)
void setHasPrimaryContext(bool (*)(DeviceIndex));
}

namespace bench {
namespace {

namespace caching = c10::cuda::CUDACachingAllocator;

double share_of_device(std::size_t bytes) {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  check(cudaMemGetInfo(&free_bytes, &total_bytes), "cudaMemGetInfo");
  return std::min(static_cast<double>(bytes) / static_cast<double>(total_bytes), 1.0);
}

class Torch {
public:
  explicit Torch(bool expandable, std::size_t limit = gpubuf::unlimited) {
    c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex index) { return index == 0; });
    caching::init(c10::cuda::device_count());
    c10::CachingAllocator::setAllocatorSettings(expandable ? "expandable_segments:True"
                                                           : "expandable_segments:False");
    caching::setMemoryFraction(share_of_device(limit), 0);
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

  static std::size_t peak_reserved() { return reserved().peak; }
  static Reserved reserved() {
    const auto all = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    const auto bytes = caching::getDeviceStats(0).reserved_bytes[all];
    return {static_cast<std::size_t>(bytes.current), static_cast<std::size_t>(bytes.peak)};
  }
};

/// Without expandable segments, which take more addresses for each stream than the device has
/// bytes.
struct TorchPool : Torch {
  explicit TorchPool(std::size_t limit) : Torch(false, limit) {}

  static void* get(std::size_t bytes, cudaStream_t stream) try {
    return Torch::get(bytes, stream);
  } catch (const c10::OutOfMemoryError&) {
    throw gpubuf::OutOfMemory(bytes, "PyTorch: out of memory");
  }
  static void put(void* data, std::size_t, cudaStream_t home, cudaStream_t last) {
    const c10::DataPtr owner(data, data, caching::get()->raw_deleter(), {c10::kCUDA, 0});
    if (last != home) caching::recordStream(owner, c10::cuda::getStreamFromExternal(last, 0));
  }
};

}  // namespace

std::unique_ptr<Pool> make_torch_pool(std::size_t limit) {
  return std::make_unique<PoolOf<TorchPool>>(limit);
}

std::unique_ptr<Replay> torch_caching(const Workload& workload) {
  return replay_pointers<Torch>(workload, false);
}

std::unique_ptr<Replay> torch_expandable(const Workload& workload) {
  return replay_pointers<Torch>(workload, true);
}

}  // namespace bench

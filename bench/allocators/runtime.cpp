// The CUDA runtime's own allocators.
#include "allocators/contenders.hpp"

namespace bench {
namespace {

struct Malloc {
  static void* get(std::size_t bytes, cudaStream_t) { return malloc_device(bytes).release(); }
  static void put(void* data, std::size_t, cudaStream_t) { cudaFree(data); }
  static std::optional<std::size_t> peak_reserved() { return {}; }
};

struct MallocAsync {
  void* get(std::size_t bytes, cudaStream_t stream) const {
    return malloc_async(bytes, pool.get(), stream);
  }
  static void put(void* data, std::size_t, cudaStream_t stream) { cudaFreeAsync(data, stream); }

  [[nodiscard]] std::size_t peak_reserved() const {
    return pool_bytes(pool.get(), cudaMemPoolAttrReservedMemHigh);
  }

  DriverPool pool = make_driver_pool();
};

}  // namespace

std::unique_ptr<Replay> cuda_malloc(const Workload& workload) {
  return replay_pointers<Malloc>(workload);
}

std::unique_ptr<Replay> driver_pool(const Workload& workload) {
  return replay_pointers<MallocAsync>(workload);
}

}  // namespace bench

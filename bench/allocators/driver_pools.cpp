// The driver's pools, for the rows under load.
#include <gpubuf/error.hpp>

#include "allocators/pool.hpp"
#include "support/cuda.hpp"

namespace bench {
namespace {

struct OnDevice {
  explicit OnDevice(std::size_t limit, cudaMemLocationType location = cudaMemLocationTypeDevice)
      : pool(make_driver_pool(location, limit == gpubuf::unlimited ? 0 : limit)) {}

  void* get(std::size_t bytes, cudaStream_t stream) const {
    void* data = nullptr;
    const cudaError_t code = cudaMallocFromPoolAsync(&data, bytes, pool.get(), stream);
    if (code == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      throw gpubuf::OutOfMemory(bytes, "cudaMallocFromPoolAsync: out of memory");
    }
    check(code, "cudaMallocFromPoolAsync");
    return data;
  }
  static void put(void* data, std::size_t, cudaStream_t, cudaStream_t last) {
    cudaFreeAsync(data, last);
  }
  [[nodiscard]] Reserved reserved() const {
    return {pool_bytes(pool.get(), cudaMemPoolAttrReservedMemCurrent),
            pool_bytes(pool.get(), cudaMemPoolAttrReservedMemHigh)};
  }

  DriverPool pool;
};

struct OnHost : OnDevice {
  explicit OnHost(std::size_t limit) : OnDevice(limit, cudaMemLocationTypeHostNuma) {
    const cudaMemAccessDesc access{{cudaMemLocationTypeDevice, 0}, cudaMemAccessFlagsProtReadWrite};
    check(cudaMemPoolSetAccess(pool.get(), &access, 1), "cudaMemPoolSetAccess");
  }

  /// The host must wait for the allocating stream, so that is one with no other work.
  void* get(std::size_t bytes, cudaStream_t) const {
    void* const data = OnDevice::get(bytes, idle.get());
    synchronize(idle.get());
    return data;
  }

  RawStream idle = make_stream();
};

}  // namespace

std::unique_ptr<Pool> make_driver_device_pool(std::size_t limit) {
  return std::make_unique<PoolOf<OnDevice>>(limit);
}

std::unique_ptr<Pool> make_driver_host_pool(std::size_t limit) {
  return std::make_unique<PoolOf<OnHost>>(limit);
}

}  // namespace bench

// Pooled memory is as fit for other uses as cudaMalloc's.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <gpubuf/gpubuf.hpp>

#include "support/data.hpp"
#include "support/driver.hpp"
#include "support/runtime.hpp"

namespace gpubuf::test {
namespace {

bool is_fit_for_rdma(const void* data) {
  unsigned fit = 0;
  REQUIRE(DRIVER(cuPointerGetAttribute)(&fit, CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE,
                                        reinterpret_cast<CUdeviceptr>(data)) == CUDA_SUCCESS);
  return fit != 0;
}

TEST_CASE("pooled memory is fit for GPUDirect RDMA where cudaMalloc's is") {
  const Stream stream = Stream::create();
  if (!is_fit_for_rdma(DeviceBuffer<int, Owning, Malloc>(1, stream).data()))
    SKIP("this device has no RDMA");
  const DevicePool pool;
  CHECK(is_fit_for_rdma(DeviceBuffer<int>(1, stream, pool).data()));
  CHECK(is_fit_for_rdma(DeviceBuffer<int>(16 * mib, stream, pool).data()));
}

TEST_CASE("every pooled block is aligned for a texture") {
  const Stream stream = Stream::create();
  const DevicePool pool({.backing = GENERATE(Backing::virtual_memory, Backing::slabs)});
  int alignment = 0;
  REQUIRE_CUDA(cudaDeviceGetAttribute(&alignment, cudaDevAttrTextureAlignment, 0));
  std::vector<DeviceBuffer<float>> buffers;
  for (std::size_t count = 1; count < mib; count = 3 * count + 1) {
    CHECK(is_aligned(buffers.emplace_back(count, stream, pool).data(),
                     static_cast<std::size_t>(alignment)));
    void* const bare = pool.allocate(count, stream, 1024);
    CHECK(is_aligned(bare, 1024));
    pool.deallocate(bare, count, stream);
  }
}

}  // namespace
}  // namespace gpubuf::test

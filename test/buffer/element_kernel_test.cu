#include <cuda_fp16.h>

#include <catch2/catch_test_macros.hpp>
#include <cuda/std/complex>
#include <gpubuf/gpubuf.hpp>
#include <utility>
#include <vector>

#include "support/runtime.hpp"

namespace gpubuf::test {
namespace {

#if CUDART_VERSION >= 13000
static_assert(is_device_copyable<cuda::std::complex<__half>>);
#endif

using Entry = std::pair<int, float>;

__global__ void sum_halves(DeviceView<const __half2> halves, DeviceView<Entry> sums) {
  const __half2 both = halves[threadIdx.x];
  sums[threadIdx.x].first = static_cast<int>(threadIdx.x);
  sums[threadIdx.x].second = __low2float(both) + __high2float(both);
}

TEST_CASE("a kernel takes views of __half2 and of pairs") {
  const Stream stream = Stream::create();
  DeviceBuffer<__half2> halves(2, stream);
  fill_async(halves, __floats2half2_rn(1.0f, 2.0f), stream);
  fill_async(halves.subview(1), __floats2half2_rn(3.0f, 4.0f), stream);
  DeviceBuffer<Entry> sums(2, stream);
  sum_halves<<<1, 2, 0, stream>>>(halves, sums);
  REQUIRE_CUDA(cudaGetLastError());
  CHECK(to_host(sums, stream) == std::vector<Entry>{{0, 3.0f}, {1, 7.0f}});
  CHECK(__high2float(read_value(halves, 1, stream)) == 4.0f);
}

}  // namespace
}  // namespace gpubuf::test

// launch, and views in device code.
#include <catch2/catch_test_macros.hpp>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/pitched.hpp>
#include <vector>

#include "support/hold.hpp"
#include "support/messages.hpp"
#include "support/runtime.hpp"
#include "support/sanitizer.hpp"

namespace gpubuf::test {
namespace {

template <class T>
__global__ void scale(DeviceView<T> x, T factor) {
  for (T& value : x) value *= factor;
}

__global__ void add(const int* __restrict__ a, DevicePointer<const int> b, int* sum, int count) {
  extern __shared__ int held[];
  if (static_cast<int>(threadIdx.x) >= count) return;
  held[threadIdx.x] = a[threadIdx.x];
  sum[threadIdx.x] = held[threadIdx.x] + b[threadIdx.x];
}

__global__ void number(PitchedView<int, 3> volume) {
  const PitchedView<int, 2> inner = volume.slice(blockIdx.x).subview({1, 1}, {2, 2});
  inner(threadIdx.y, threadIdx.x) = static_cast<int>(blockIdx.x * 4 + threadIdx.y * 2);
  as_mdspan(inner)(threadIdx.y, threadIdx.x) += static_cast<int>(threadIdx.x);
}

TEST_CASE("launch runs kernels on views, pointers and pinned memory") {
  const Stream stream = Stream::create();
  DeviceBuffer<int> x = to_device({1, 2, 3}, stream);
  PinnedVector<int> pinned{10, 20, 30};
  launch(scale<int>, {1, 1}, stream, x.subview(1), 2);
  launch(add, {1, 32, 32 * sizeof(int)}, stream, x, mapped_view(pinned), mapped_view(pinned),
         x.size());
  stream.synchronize();
  CHECK(pinned == PinnedVector<int>{11, 24, 36});
  CHECK_REFUSED(CudaError, Mentions(2048), launch(scale<int>, {1, 2048}, stream, x, 2));
  REQUIRE_CUDA(cudaGetLastError());
}

TEST_CASE("a buffer may be dropped under a launch on another stream") {
  skip_under_sanitizer("kernels run one at a time");
  const Stream home = Stream::create();
  const Stream other = Stream::create();
  const DevicePool pool({.initial_bytes = 2 * mib});
  auto x = DeviceBuffer<int>::filled(100, 1, home, pool);
  launch(scale<int>, {1, 1}, home, x, 1);  // loads the kernel
  Hold hold(other);
  launch(scale<int>, {1, 1}, other, x, 2);
  x.reset();
  const auto next = DeviceBuffer<int>::filled(100, 7, home, pool);
  home.synchronize();
  hold.release();
  other.synchronize();
  CHECK(to_host(next, home) == std::vector(100, 7));
}

TEST_CASE("a kernel indexes a pitched view, its parts and its mdspan") {
  const Stream stream = Stream::create();
  PitchedBuffer<int, 3> volume({2, 3, 4}, stream);
  launch(number, {2, dim3(2, 2)}, stream, volume);
  CHECK(to_host(volume.subview({0, 1, 1}, {2, 2, 2}), stream) ==
        std::vector{0, 1, 2, 3, 4, 5, 6, 7});
}

}  // namespace
}  // namespace gpubuf::test

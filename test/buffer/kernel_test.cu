#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <gpubuf/gpubuf.hpp>
#include <vector>

#include "support/policies.hpp"

namespace gpubuf::test {
namespace {

__global__ void add_to(DeviceView<const int> x, DeviceView<int> y) {
  for (std::size_t i = threadIdx.x; i < y.size(); i += blockDim.x) y[i] += x[i];
}

__global__ void sum_rows(DeviceView<int> matrix, std::size_t width, DevicePointer<int> sums) {
  const DeviceView<const int> row = matrix.subview(threadIdx.x * width).subview(0, width);
  int sum = 0;
  for (std::size_t i = 0; i < row.size(); ++i) sum += row[i];
  sums[threadIdx.x] = sum;
}

__global__ void describe(DeviceView<const int> view, DevicePointer<int> facts) {
  facts[0] = static_cast<int>(view.size_bytes());
  facts[1] = view.empty() ? 1 : 0;
  facts[2] = view.device();
  facts[3] = *view.view().device_pointer();
  facts[4] = view.raw_view().data == view.data() ? 1 : 0;
}

TEMPLATE_LIST_TEST_CASE("owners and shared buffers go into a kernel as views", "", AllPolicies) {
  const Stream stream = Stream::create();
  const auto x = to_device(std::vector{1, 2, 3}, stream, TestType());
  auto y = to_device(std::vector{10, 20, 30}, stream, TestType());
  add_to<<<1, 2, 0, stream>>>(x, y);
  const SharedBuffer<int> shared = std::move(y).share();
  add_to<<<1, 2, 0, stream>>>(x, shared);
  REQUIRE_CUDA(cudaGetLastError());
  CHECK(to_host(shared, stream) == std::vector{12, 24, 36});
}

TEST_CASE("a kernel can take subviews, and index views and device pointers") {
  const Stream stream = Stream::create();
  auto matrix = to_device(std::vector{1, 2, 3, 4, 5, 6}, stream);
  DeviceBuffer<int> sums(2, stream);
  DeviceBuffer<int> facts(5, stream);
  sum_rows<<<1, 2, 0, stream>>>(matrix, 3, sums.device_pointer());
  describe<<<1, 1, 0, stream>>>(matrix.subview(4), facts.device_pointer());
  REQUIRE_CUDA(cudaGetLastError());
  CHECK(to_host(sums, stream) == std::vector{6, 15});
  CHECK(to_host(facts, stream) == std::vector{8, 0, 0, 5, 1});
}

TEST_CASE("a kernel can read and write pinned memory in place") {
  const Stream stream = Stream::create();
  const PinnedVector<int> x{1, 2, 3};
  PinnedVector<int> y{10, 20, 30};
  use_on(x, stream);
  use_on(y, stream);
  add_to<<<1, 2, 0, stream>>>(borrow(x.data(), 3, 0), borrow(y.data(), 3, 0));
  stream.synchronize();
  CHECK(y == PinnedVector<int>{11, 22, 33});
}

}  // namespace
}  // namespace gpubuf::test

// Thrust's containers as host ranges. Its serial backend lets a host compiler build them.
#define THRUST_DEVICE_SYSTEM THRUST_DEVICE_SYSTEM_CPP

#include <thrust/device_vector.h>
#include <thrust/host_vector.h>

#include <catch2/catch_test_macros.hpp>
#include <deque>
#include <gpubuf/gpubuf.hpp>
#include <memory>
#include <vector>

#include "support/hold.hpp"

namespace gpubuf::test {
namespace {

/// Has every member of a vector but the allocator, as a block of a matrix does.
struct StridedView {
  int* data() { return nullptr; }
  [[nodiscard]] std::size_t size() const { return 0; }
  std::deque<int>::iterator begin() { return {}; }
};

/// Its size() counts rows.
struct ArrayOfRows {
  using allocator_type = std::allocator<int>;
  int* data() { return nullptr; }
  [[nodiscard]] std::size_t size() const { return 0; }
  std::deque<StridedView>::iterator begin() { return {}; }
};

/// As Thrust's vectors of managed and of pinned memory.
struct WithFancyPointer {
  using allocator_type = std::allocator<int>;
  [[nodiscard]] std::shared_ptr<int> data() const { return {values, values->data()}; }
  [[nodiscard]] std::size_t size() const { return values->size(); }
  [[nodiscard]] auto begin() const { return values->begin(); }

  std::shared_ptr<std::vector<int>> values;
};

static_assert(!detail::HostRange<StridedView> && !detail::HostRange<ArrayOfRows>);
static_assert(!detail::HostRange<thrust::device_vector<int>>);
static_assert(!detail::HostRange<const thrust::device_vector<int>>);
static_assert(!detail::HostRange<std::deque<int>> && !detail::HostRange<std::vector<bool>>);
static_assert(!detail::Writable<const thrust::host_vector<int>&>);
static_assert(!detail::Writable<thrust::host_vector<int>>);

const std::vector<int> numbers{1, 2, 3, 4, 5, 6};

std::vector<int> plain(const thrust::host_vector<int>& vector) {
  return {vector.begin(), vector.end()};
}

TEST_CASE("a thrust::host_vector is the source or the destination of every copy") {
  const Stream stream = Stream::create();
  const thrust::host_vector<int> source(numbers);
  const DeviceBuffer<int> x = to_device(source, stream);
  CHECK(to_host(x, stream) == numbers);
  CHECK(to_host(to_device(thrust::host_vector<int>(numbers), stream, Malloc{}), stream) == numbers);
  CHECK(PinnedBuffer<int>::from(source)[5] == 6);

  thrust::host_vector<int> whole(6);
  copy_sync(x, whole, stream);
  CHECK(plain(whole) == numbers);

  thrust::host_vector<int> columns(4);
  copy_2d_async(x, 3, columns, 2, 2, 2, stream);
  CHECK(plain(columns) == std::vector{1, 2, 4, 5});

  DeviceBuffer<int> y(4, stream);
  thrust::host_vector<int> tail(2);
  CopyBatch batch;
  batch.add(columns, y);
  batch.add(x.subview(4), tail);
  batch.submit(stream);
  CHECK(to_host(y, stream) == plain(columns));
  CHECK(plain(tail) == std::vector{5, 6});

  CHECK(to_device(thrust::host_vector<int>(), stream).empty());
}

TEST_CASE("a vector whose data() is a fancy pointer to host memory is a host range") {
  const Stream stream = Stream::create();
  const WithFancyPointer vector{std::make_shared<std::vector<int>>(numbers)};
  CHECK(to_host(to_device(vector, stream), stream) == numbers);
}

TEST_CASE("use_on keeps the memory of a pinned thrust::host_vector from being reused") {
  const Stream stream = Stream::create();
  const PinnedPool pool;
  using Pinned = thrust::host_vector<int, PinnedAllocator<int>>;
  const Hold hold(stream);
  const int* used = nullptr;
  {
    const Pinned vector(1000, 7, pool);
    use_on(vector, stream);
    done_on(vector, stream);
    used = vector.data();
  }
  CHECK(Pinned(1000, 8, pool).data() != used);
}

}  // namespace
}  // namespace gpubuf::test

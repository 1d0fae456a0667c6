#include <catch2/catch_test_macros.hpp>
#include <gpubuf/gpubuf.hpp>
#include <span>

#include "support/data.hpp"
#include "support/messages.hpp"
#include "support/runtime.hpp"

namespace gpubuf::test {
namespace {

using Owner = DeviceBuffer<int>;
using View = DeviceView<int>;
using ConstView = DeviceView<const int>;

static_assert(std::same_as<View, DeviceBuffer<int, Borrowed>>);
static_assert(std::is_trivially_copyable_v<View> &&
              std::is_trivially_copyable_v<DevicePointer<int>>);
static_assert(std::is_standard_layout_v<RawView> && sizeof(RawView) == 2 * sizeof(void*));

static_assert(std::is_convertible_v<Owner&, View> && std::is_convertible_v<Owner&, ConstView>);
static_assert(std::is_convertible_v<const Owner&, ConstView>);
static_assert(std::is_convertible_v<const SharedBuffer<int>&, View>);
static_assert(std::is_convertible_v<View, ConstView>);
static_assert(!std::is_constructible_v<View, const Owner&>);
static_assert(!std::is_constructible_v<View, ConstView>);
static_assert(!std::is_constructible_v<ConstView, Owner>);
static_assert(!std::is_constructible_v<ConstView, SharedBuffer<int>>);
static_assert(!std::is_constructible_v<DeviceView<float>, Owner&>);

static_assert(std::same_as<decltype(std::declval<const Owner&>().data()), const int*>);
static_assert(std::same_as<decltype(std::declval<const View&>().data()), int*>);
static_assert(!std::ranges::range<Owner> && !std::ranges::range<View>);
static_assert(!std::is_constructible_v<std::span<int>, View&>);

TEST_CASE("a subview is the part of the owner that it names") {
  const Stream stream = Stream::create();
  Owner buffer = to_device(std::vector{0, 1, 2, 3, 4, 5}, stream);
  const View middle = buffer.subview(1, 4);
  CHECK(middle.data() == buffer.data() + 1);
  CHECK(middle.size_bytes() == 16);
  CHECK(middle.device() == 0);
  fill_async(middle.subview(2), 9, stream);
  CHECK(to_host(buffer, stream) == std::vector{0, 1, 2, 9, 9, 5});
  CHECK(to_host(std::as_const(buffer).subview(4), stream) == std::vector{9, 5});
  CHECK((buffer.subview(6).empty() && buffer.subview(6, 0).empty()));
}

TEST_CASE("a subview out of range is refused, with the numbers") {
  const Stream stream = Stream::create();
  Owner buffer(123, stream);
  CHECK_REFUSED(std::out_of_range, Mentions(100, 24, 123), buffer.subview(100, 24));
  CHECK_REFUSED(std::out_of_range, Mentions(124, 123), buffer.subview(124));
  CHECK_REFUSED(std::out_of_range, Mentions(SIZE_MAX), buffer.subview(2, SIZE_MAX));
  CHECK_REFUSED(std::out_of_range, Mentions(SIZE_MAX), buffer.subview(SIZE_MAX, 2));
  CHECK_REFUSED(std::out_of_range, Mentions(11, 10), buffer.subview(0, 10).subview(0, 11));
  CHECK_THROWS_AS(View().subview(1), std::out_of_range);
}

TEST_CASE("a reinterpreted view has the same bytes, if their size and address suit the type") {
  const Stream stream = Stream::create();
  const auto values = pattern<int>(50);
  Owner buffer = to_device(values, stream);
  const DeviceView<double> doubles = buffer.view().reinterpret_as<double>();
  CHECK(doubles.size() == 25);
  CHECK(same_bytes(to_host(doubles.reinterpret_as<const std::byte>(), stream), values));
  CHECK(View().reinterpret_as<double>().empty());

  CHECK_REFUSED(std::invalid_argument, Mentions(44, 8),
                buffer.subview(0, 11).reinterpret_as<double>());
  CHECK_REFUSED(std::invalid_argument, Mentions("align", 8),
                buffer.subview(1, 2).reinterpret_as<double>());
  buffer.reset();
  CHECK_THROWS_AS(to_host(doubles, stream), std::invalid_argument);
}

TEST_CASE("outside memory can be borrowed through any kind of pointer") {
  const Stream stream = Stream::create();
  void* memory = nullptr;
  REQUIRE_CUDA(cudaMalloc(&memory, 16));
  const View typed = borrow(static_cast<int*>(memory), 4);
  CHECK(typed.device() == 0);
  typed.use_on(stream);
  fill_async(typed, 1, stream);
  fill_async(borrow<int>(memory, 3, 0), 2, stream);
  fill_async(borrow(typed.device_pointer(), 2), 3, stream);
  typed.done_on(stream);
  CHECK(to_host(borrow<const int>(typed.raw_view().data, 4), stream) == std::vector{3, 3, 2, 1});
  REQUIRE_CUDA(cudaFree(memory));
}

TEST_CASE("borrow refuses a null, misaligned or pageable pointer, unless there are no elements") {
  const Stream stream = Stream::create();
  DeviceBuffer<char> buffer(64, stream);
  std::vector<int> pageable(4);
  int* const null = nullptr;
  void* const odd = buffer.data() + 1;
  CHECK(borrow(null, 0).empty());
  CHECK_REFUSED(std::invalid_argument, Mentions("null"), borrow(null, 5));
  CHECK_REFUSED(std::invalid_argument, Mentions("align", 4), borrow<int>(odd, 1));
  CHECK_REFUSED(std::invalid_argument, Mentions("host"), borrow(pageable.data(), 4));
  CHECK_REFUSED(std::invalid_argument, Mentions(-5), borrow(buffer.data(), 4, -5));
  REQUIRE_CUDA(cudaGetLastError());
}

TEST_CASE("a device pointer and a raw view carry the buffer's address") {
  const Stream stream = Stream::create();
  Owner buffer(10, stream);
  const DevicePointer<int> pointer = buffer.device_pointer();
  const DevicePointer<const int> constant = pointer;
  CHECK(pointer.get() == buffer.data());
  CHECK(constant == std::as_const(buffer).device_pointer());
  CHECK(DevicePointer<int>::from_address(pointer.address()) == pointer);
  CHECK((pointer && !DevicePointer<int>()));

  const RawView raw = buffer.subview(2, 3).raw_view();
  CHECK(raw.data == buffer.data() + 2);
  CHECK(raw.size_bytes == 12);
}

}  // namespace
}  // namespace gpubuf::test

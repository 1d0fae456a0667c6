#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <gpubuf/gpubuf.hpp>
#include <string>

#include "support/data.hpp"
#include "support/hold.hpp"
#include "support/host_memory.hpp"
#include "support/messages.hpp"

namespace gpubuf::test {
namespace {

struct NoDefault {
  explicit NoDefault(int number) : value(number) {}
  int value;
};

TEST_CASE("copy_async goes up, across and down in stream order") {
  const Stream stream = Stream::create();
  const auto source = PinnedBuffer<std::uint32_t>::from(pattern(1000));
  auto back = PinnedBuffer<std::uint32_t>::zeroed(1000);
  DeviceBuffer<std::uint32_t> first(1000, stream);
  DeviceBuffer<std::uint32_t, Owning, MallocAsync> second(1500, stream);

  Hold hold(stream);
  copy_async(source, first, stream);
  copy_async(first, second.subview(500), stream);
  copy_async(second.subview(500), back, stream);
  CHECK(std::ranges::count(back, 0U) == 1000);
  hold.release();
  stream.synchronize();
  CHECK(same_bytes(back, source));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("copy_sync is complete on return, and waits for no other stream") {
  const Stream stream = Stream::create();
  const Stream held = Stream::create();
  const std::size_t size = GENERATE(std::size_t{100}, 3 * mib);
  const HostMemory host(GENERATE(HostKind::pageable, HostKind::pooled), size);
  DeviceBuffer<std::byte> first(size, stream);
  DeviceBuffer<std::byte> second(size, stream);
  write_pattern(host.bytes(), 1);

  const Hold hold(held);
  copy_sync(host.bytes(), first, stream);
  REQUIRE_CUDA(cudaStreamQuery(stream));
  write_pattern(host.bytes(), 2);
  copy_sync(first, second, stream);
  REQUIRE_CUDA(cudaStreamQuery(stream));
  copy_sync(second, host.bytes(), stream);
  CHECK(same_bytes(host.bytes(), pattern<std::byte>(size, 1)));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("any contiguous range is a host range") {
  const Stream stream = Stream::create();
  const char c_array[] = {'a', 'b', 'c'};
  std::array<char, 3> array{};
  std::string text = "...";
  auto buffer = to_device(c_array, stream);
  copy_async(buffer, array, stream);
  CHECK(array == std::array{'a', 'b', 'c'});
  copy_async(std::string_view("xy"), buffer.subview(1), stream);
  copy_async(buffer, text, stream);
  CHECK(text == "axy");
  copy_async(buffer.subview(0, 1), std::span(text).last(1), stream);
  CHECK(text == "axa");
}

TEST_CASE("to_device takes a pool or a policy") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  const std::vector values{1.5, 2.5};
  const DeviceBuffer<double> pooled = to_device(values, stream, pool);
  const DeviceBuffer<double, Owning, Malloc> plain = to_device(values, stream, Malloc());
  CHECK(pool.stats().live_bytes == 16);
  CHECK(to_host(pooled, stream) == values);
  CHECK(to_host(plain, stream) == values);
}

TEST_CASE("to_host and read_value need no default constructor") {
  const Stream stream = Stream::create();
  const auto buffer = to_device(std::vector{NoDefault(4), NoDefault(5)}, stream);
  CHECK(to_host(buffer, stream)[0].value == 4);
  CHECK(read_value(buffer, 1, stream).value == 5);
  CHECK_REFUSED(std::out_of_range, Mentions(77, 2), read_value(buffer, 77, stream));
  CHECK_THROWS_AS(read_value(buffer, 2, stream), std::out_of_range);
}

TEST_CASE("copies of no elements do nothing") {
  const Stream stream = Stream::create();
  std::vector<int> none;
  const DeviceView<int> empty;
  auto buffer = to_device(std::vector{1, 2}, stream);
  copy_async(none, empty, stream);
  copy_sync(empty, none, stream);
  copy_async(buffer.subview(1, 0), buffer.subview(1, 0), stream);
  copy_2d_async(none, 0, buffer, 0, 0, 5, stream);
  copy_2d_async(none, 9, buffer, 9, 9, 0, stream);
  CHECK(to_device(none, stream).empty());
  CHECK(to_host(buffer, stream) == std::vector{1, 2});
}

TEST_CASE("unequal sizes and null ranges are refused, and nothing is copied") {
  const Stream stream = Stream::create();
  const std::vector<int> ones(123, 1);
  std::vector<int> host(45, 2);
  auto buffer = to_device(ones, stream);
  DeviceBuffer<int> other(67, stream);
  const std::span<int> null(static_cast<int*>(nullptr), 123);
  CHECK_REFUSED(std::invalid_argument, Mentions(45, 123), copy_async(host, buffer, stream));
  CHECK_REFUSED(std::invalid_argument, Mentions(123, 45), copy_sync(buffer, host, stream));
  CHECK_REFUSED(std::invalid_argument, Mentions(67, 123), copy_async(other, buffer, stream));
  CHECK_REFUSED(std::invalid_argument, Mentions("null"), copy_async(null, buffer, stream));
  CHECK_REFUSED(std::invalid_argument, Mentions("null"), copy_async(buffer, null, stream));
  CHECK(to_host(buffer, stream) == ones);
  CHECK(host == std::vector<int>(45, 2));
}

TEST_CASE("overlapping device ranges are refused, and adjacent ones are not") {
  const Stream stream = Stream::create();
  auto buffer = to_device(std::vector{1, 2, 3, 4}, stream);
  const Mentions overlap("overlap");
  CHECK_REFUSED(std::invalid_argument, overlap, copy_async(buffer, buffer, stream));
  CHECK_REFUSED(std::invalid_argument, overlap,
                copy_async(buffer.subview(0, 3), buffer.subview(1), stream));
  CHECK_REFUSED(std::invalid_argument, overlap,
                copy_sync(borrow(buffer.data() + 1, 2), buffer.subview(0, 2), stream));
  copy_async(buffer.subview(0, 2), buffer.subview(2), stream);
  CHECK(to_host(buffer, stream) == std::vector{1, 2, 1, 2});
}

TEST_CASE("device memory passed as a host range is refused") {
  const Stream stream = Stream::create();
  const std::size_t size = GENERATE(std::size_t{16}, 4 * mib);
  DeviceBuffer<char> disguised(size, stream);
  DeviceBuffer<char> buffer(size, stream);
  const std::span<char> span(disguised.data(), size);
  const Mentions cause("memory of device", "borrow");
  CHECK_REFUSED(std::invalid_argument, cause, copy_async(span, buffer, stream));
  CHECK_REFUSED(std::invalid_argument, cause, copy_async(buffer, span, stream));
  CHECK_REFUSED(std::invalid_argument, cause, to_device(span, stream));
  CHECK_REFUSED(std::invalid_argument, cause, copy_2d_async(span, 8, buffer, 8, 4, 2, stream));
  REQUIRE_CUDA(cudaGetLastError());
}

struct Shape {
  std::size_t width, height, source_pitch, destination_pitch;

  std::size_t extent(std::size_t pitch) const { return (height - 1) * pitch + width; }

  template <detail::Element T>
  std::vector<T> copied(const std::vector<T>& source, std::vector<T> destination) const {
    for (std::size_t row = 0; row < height; ++row) {
      std::copy_n(&source[row * source_pitch], width, &destination[row * destination_pitch]);
    }
    return destination;
  }
};

TEST_CASE("a 2D copy moves its rows in every direction, and leaves the gaps alone") {
  using T = Blob<3>;
  const Stream stream = Stream::create();
  const Shape shape = GENERATE(Shape{5, 4, 7, 6}, Shape{1, 300, 3, 2}, Shape{9, 1, 9, 20},
                               Shape{8, 8, 8, 8}, Shape{1001, 600, 1024, 1003},
                               Shape{5, 9001, 7, 6}, Shape{4, 5000, 4, 8}, Shape{16, 1500, 32, 16});
  CAPTURE(shape.width, shape.height);
  const auto source = pattern<T>(shape.extent(shape.source_pitch), 1);
  const auto before = pattern<T>(shape.extent(shape.destination_pitch), 2);
  const auto expected = shape.copied(source, before);
  const auto copy = [&](const auto& from, auto to) {
    copy_2d_async(from, shape.source_pitch, to, shape.destination_pitch, shape.width, shape.height,
                  stream);
    return to;
  };
  const auto on_device = to_device(source, stream);

  CHECK(same_bytes(copy(on_device, before), expected));
  const auto pinned = copy(on_device, PinnedBuffer<T>::from(before));
  stream.synchronize();
  CHECK(same_bytes(pinned, expected));
  CHECK(same_bytes(to_host(copy(source, to_device(before, stream)), stream), expected));
  CHECK(same_bytes(to_host(copy(PinnedBuffer<T>::from(source), to_device(before, stream)), stream),
                   expected));
  CHECK(same_bytes(to_host(copy(on_device, to_device(before, stream)), stream), expected));
}

TEST_CASE("a 2D copy that does not fit its ranges is refused, with the numbers") {
  const Stream stream = Stream::create();
  const std::vector<int> host(100);
  DeviceBuffer<int> buffer(200, stream);
  CHECK_REFUSED(std::invalid_argument, Mentions(13, 17),
                copy_2d_async(host, 13, buffer, 20, 17, 2, stream));
  CHECK_REFUSED(std::invalid_argument, Mentions(13, 17),
                copy_2d_async(host, 20, buffer, 13, 17, 2, stream));
  CHECK_REFUSED(std::invalid_argument, Mentions(100),
                copy_2d_async(host, 10, buffer, 10, 1, 11, stream));
  CHECK_REFUSED(std::invalid_argument, Mentions(200),
                copy_2d_async(host, 10, buffer, 191, 10, 2, stream));
  CHECK_THROWS_AS(copy_2d_async(host, SIZE_MAX / 2 + 1, buffer, 1, 1, 3, stream),
                  std::length_error);
  CHECK_REFUSED(std::invalid_argument, Mentions("overlap"),
                copy_2d_async(buffer, 10, buffer.subview(2), 10, 5, 4, stream));
}

}  // namespace
}  // namespace gpubuf::test

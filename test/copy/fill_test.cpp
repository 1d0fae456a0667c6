#include <algorithm>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cstring>
#include <gpubuf/gpubuf.hpp>

#include "support/data.hpp"
#include "support/hold.hpp"
#include "support/runtime.hpp"

namespace gpubuf::test {
namespace {

// 5,000 bytes is more than a kernel's arguments can hold.
using Elements = std::tuple<Blob<1>, Blob<2>, Blob<3>, Blob<4>, Blob<8, 8>, Blob<12, 4>,
                            Blob<16, 16>, Blob<257>, Blob<5000>>;

TEMPLATE_LIST_TEST_CASE("a fill sets every element, at any address, and nothing else", "",
                        Elements) {
  const Stream stream = Stream::create();
  TestType uniform;
  std::memset(&uniform, 0x5a, sizeof(uniform));
  for (const TestType& value : {blob<sizeof(TestType), alignof(TestType)>(7), uniform}) {
    for (const std::size_t count : {std::size_t{1}, std::size_t{7}, 300'000 / sizeof(TestType)}) {
      for (const std::size_t offset : {std::size_t{0}, alignof(TestType), 3 * alignof(TestType)}) {
        CAPTURE(count, offset);
        const std::size_t bytes = count * sizeof(TestType);
        auto expected = pattern<std::byte>(offset + bytes + 64);
        auto buffer = to_device(expected, stream);
        fill_async(buffer.subview(offset, bytes).template reinterpret_as<TestType>(), value,
                   stream);
        for (std::size_t at = 0; at < bytes; at += sizeof(value)) {
          std::memcpy(&expected[offset + at], &value, sizeof(value));
        }
        CHECK(same_bytes(to_host(buffer, stream), expected));
      }
    }
  }
}

TEMPLATE_TEST_CASE("a fill does not block, and reads its value before it returns", "", Blob<4>,
                   Blob<24>, Blob<5000>) {
  const Stream stream = Stream::create();
  DeviceBuffer<TestType> buffer(10, stream);
  TestType value = blob<sizeof(TestType)>(1);
  const std::vector expected(10, value);
  Hold hold(stream);
  fill_async(buffer, value, stream);
  value = {};
  hold.release();
  CHECK(same_bytes(to_host(buffer, stream), expected));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("a fill converts its value to the element type, and keeps the sign of zero") {
  const Stream stream = Stream::create();
  DeviceBuffer<double> buffer(3, stream);
  fill_async(buffer, 2, stream);
  fill_async(buffer.subview(2), -0.0, stream);
  CHECK(same_bytes(to_host(buffer, stream), std::vector{2.0, 2.0, -0.0}));
}

TEST_CASE("fill_bytes_async sets every byte of the elements") {
  const Stream stream = Stream::create();
  DeviceBuffer<std::uint32_t> buffer(3, stream);
  fill_bytes_async(buffer, 0xab, stream);
  fill_bytes_async(buffer.subview(2), std::byte{1}, stream);
  fill_bytes_async(buffer.subview(1, 0), 0, stream);
  CHECK(to_host(buffer, stream) == std::vector{0xababababU, 0xababababU, 0x01010101U});
}

TEST_CASE("a fill reaches past 4 GiB") {
  if (simulated()) SKIP("too much memory to simulate");
  const Stream stream = Stream::create();
  DeviceBuffer<Blob<3>> buffer(5 * gib / 3, stream, DevicePool());
  fill_async(buffer, blob<3>(1), stream);
  for (const std::size_t index : {std::size_t{0}, 4 * gib / 3, buffer.size() - 1}) {
    CHECK(read_value(buffer, index, stream) == blob<3>(1));
  }
}

}  // namespace
}  // namespace gpubuf::test

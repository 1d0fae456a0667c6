#include <catch2/catch_test_macros.hpp>
#include <gpubuf/format.hpp>
#include <gpubuf/gpubuf.hpp>

#include "support/runtime.hpp"

namespace gpubuf::test {

TEST_CASE("each kind of buffer prints its device, pointer, size and ownership") {
  const Stream stream = Stream::create();
  DeviceBuffer<float, Owning, Malloc> owner(10, stream);
  const void* const data = owner.data();
  const auto expected = [&](const char* ownership) {
    return fmt::format("DeviceBuffer(device=0, data={}, size=10, bytes=40, {})", data, ownership);
  };
  CHECK(fmt::format("{}", owner) == expected("owning"));
  CHECK(fmt::format("{}", std::as_const(owner).view()) == expected("borrowed"));
  CHECK(fmt::format("{}", std::move(owner).share()) == expected("foreign"));
  CHECK(fmt::format("{}", DeviceBuffer<char>()) ==
        "DeviceBuffer(device=-1, data=0x0, size=0, bytes=0, owning)");
}

TEST_CASE("a pinned buffer is described, not listed as a range") {
  const auto buffer = PinnedBuffer<int>::zeroed(3);
  CHECK(fmt::format("{}", buffer) ==
        fmt::format("PinnedBuffer(data={}, size=3, bytes=12)", fmt::ptr(buffer.data())));
  CHECK(fmt::format("{}", fmt::join(buffer, " ")) == "0 0 0");
}

TEST_CASE("a pointer to device chars prints as an address, with the width of a string") {
  const auto pointer = DevicePointer<const char>::from_address(0x100);
  CHECK(fmt::format("{}", pointer) == "DevicePointer(0x100)");
  CHECK(fmt::format("{:*>22}", pointer) == "**DevicePointer(0x100)");
  CHECK(fmt::format("{}", RawView{pointer.get(), 5}) == "RawView(data=0x100, bytes=5)");
}

TEST_CASE("a default stream prints its name, and any other its handle") {
  const RawStream raw;
  const Stream stream = raw;
  CHECK(fmt::format("{}", stream) == fmt::format("Stream({})", fmt::ptr(raw.get())));
  CHECK(fmt::format("{}", Stream()) == "Stream(empty)");
  CHECK(fmt::format("{}", Stream::legacy()) == "Stream(legacy)");
  CHECK(fmt::format("{}", Stream::per_thread()) == "Stream(per-thread)");
}

TEST_CASE("statistics print every field") {
  CHECK(fmt::format("{}", PoolStats{1, 2, 3, 4, 5, 6, 7, 8, 9}) ==
        "PoolStats(live=1, peak_live=2, reserved=3, peak_reserved=4, blocks=5, allocations=6, "
        "frees=7, largest_free=8, max=9)");
  CHECK(fmt::format("{}", PoolStats{.max_bytes = unlimited}).ends_with("max=unlimited)"));
  CHECK(fmt::format("{}", PoolStats{.graph_bytes = 77}).find("=77") != std::string::npos);
  CHECK(fmt::format("{}", MemoryUsage{1, 2, 3, 4}) ==
        "MemoryUsage(change=+1, peak=2, allocations=3, frees=4)");
}

}  // namespace gpubuf::test

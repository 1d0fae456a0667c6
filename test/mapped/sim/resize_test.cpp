// What becomes of the addresses that a resized buffer's pages have left.
#include <catch2/catch_test_macros.hpp>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/sim.hpp>

#include "support/hold.hpp"
#include "support/runtime.hpp"
#include "support/sim/alone.hpp"
#include "support/sim/other_threads.hpp"

namespace gpubuf::test {
namespace {

using Bytes = DeviceBuffer<std::byte>;

// A block above it keeps it from growing in place.
struct Cornered {
  Cornered(const Stream& stream, const DevicePool& pool) {
    Bytes(40 * mib, stream, pool).reset();
    buffer = {32 * mib, stream, pool};
    above = {8 * mib, stream, pool};
  }

  void move_pages() {
    const std::byte* const address = buffer.data();
    buffer.resize(buffer.size() + 8 * mib);
    REQUIRE(buffer.data() != address);
  }

  Bytes buffer;
  Bytes above;
};

TEST_CASE("the device may be reset straight after a resize that moves pages") {
  RUN_ALONE();
  Cornered cornered(Stream::create(), DevicePool::default_pool());
  CHECK(calls_on_other_threads([&] { cornered.move_pages(); }) == 0);
  CHECK(DevicePool::default_pool().stats().reserved_bytes < 72 * mib);  // so it was no copy
  REQUIRE_CUDA(cudaDeviceReset());
}

TEST_CASE("the addresses that pages have left keep none of their memory from going back") {
  RUN_ALONE();
  const Stream stream = Stream::create();
  {
    DevicePool pool;
    Cornered cornered(stream, pool);
    cornered.move_pages();
    SECTION("in a trim") {
      cornered.buffer.reset();
      stream.synchronize();
      pool.trim();
      CHECK(sim::usage(0).device_bytes == pool.stats().reserved_bytes);
    }
    SECTION("in sleep") {
      pool.sleep();
      CHECK(sim::usage(0).device_bytes == 0);
    }
  }
  drain();
  CHECK(sim::usage(0).device_bytes == 0);
  CHECK(sim::usage(0).reserved_address_bytes == 0);
}

TEST_CASE("the addresses that pages have left stay mapped for the work that is queued") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  Cornered cornered(stream, pool);
  Cornered other(Stream::create(), pool);
  Hold hold(stream);
  fill_async(cornered.buffer, std::byte{7}, stream);
  cornered.move_pages();
  other.move_pages();
  pool.trim();
  hold.release();
  CHECK(read_value(cornered.buffer, 16 * mib, stream) == std::byte{7});
}

}  // namespace
}  // namespace gpubuf::test

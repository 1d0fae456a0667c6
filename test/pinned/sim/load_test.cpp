// What the pinned pool takes from CUDA under load.
#include <catch2/catch_test_macros.hpp>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/sim.hpp>

#include "support/hold.hpp"
#include "support/runtime.hpp"
#include "support/sim/alone.hpp"

namespace gpubuf::test {
namespace {

using Bytes = PinnedBuffer<std::byte>;

TEST_CASE("a new pinned pool takes over the region of a dead one while the GPU is busy") {
  RUN_ALONE();
  const Stream stream = Stream::create();
  const Hold hold(stream);
  for (int i = 0; i < 100; ++i) Bytes::uninitialized(32 * mib, PinnedPool()).reset();
  CHECK(sim::usage(0).pinned_bytes == 32 * mib);
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("dead pinned pools of all sizes do not pile up") {
  RUN_ALONE();
  for (std::size_t bytes = 2 * mib; bytes <= 64 * mib; bytes += 2 * mib) {
    Bytes::uninitialized(bytes, PinnedPool()).reset();
    CHECK(sim::usage(0).pinned_bytes <= (256 + 2 * 64) * mib);
  }
}

TEST_CASE("events level off over many small uploads from a pinned pool with room to spare") {
  RUN_ALONE();
  const Stream stream = Stream::create();
  const PinnedPool pool;
  DeviceBuffer<std::byte> device(64, stream);
  Bytes::uninitialized(256 * mib, pool).reset();
  for (int i = 0; i < 20'000; ++i) {
    copy_async(Bytes::zeroed(64, pool), device, stream);
    if (i % 10 == 0) stream.synchronize();
  }
  CHECK(sim::usage(0).live_events <= 100);
}

}  // namespace
}  // namespace gpubuf::test

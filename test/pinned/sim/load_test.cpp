// What the pinned pool takes from CUDA under load.
#include <catch2/catch_test_macros.hpp>
#include <future>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/sim.hpp>
#include <gpubuf/snapshot.hpp>

#include "support/hold.hpp"
#include "support/runtime.hpp"
#include "support/sim/alone.hpp"
#include "support/sim/other_threads.hpp"

namespace gpubuf::test {
namespace {

using Bytes = PinnedBuffer<std::byte>;

PinnedPool announced_pool() { return PinnedPool({.all_uses_announced = true}); }

TEST_CASE("a new pinned pool takes over the region of a dead one while the GPU is busy") {
  RUN_ALONE();
  const Stream stream = Stream::create();
  const Hold hold(stream);
  for (int i = 0; i < 100; ++i) Bytes::uninitialized(32 * mib, announced_pool()).reset();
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

TEST_CASE("threads that find the quarantine due share one wait for the device") {
  RUN_ALONE();
  const Stream stream = Stream::create();
  const PinnedPool pool;
  const auto use_a_block = [&] { Bytes::uninitialized(mib, pool).reset(); };
  for (int i = 0; i < 32; ++i) use_a_block();
  REQUIRE(sim::call_count("cudaHostUnregister") == 0);
  {
    Hold hold(stream);
    std::array<std::jthread, 8> threads;
    for (std::jthread& thread : threads) thread = std::jthread(use_a_block);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    hold.release();
  }
  CHECK(sim::call_count("cudaHostUnregister") == 1);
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

TEST_CASE("trim unpins the regions that its own pool has retired, and waits for no other's") {
  RUN_ALONE();
  const Stream stream = Stream::create();
  const PinnedPool pool = announced_pool();
  const PinnedPool bystander;
  Hold hold(stream);
  Bytes::uninitialized(60 * mib, pool).reset();
  pool.reset_peaks();
  Bytes::uninitialized(kib, pool).reset();
  Bytes::uninitialized(3 * mib, pool).reset();
  REQUIRE(pool.stats().reserved_bytes < 60 * mib);
  REQUIRE(sim::usage(0).pinned_bytes > 60 * mib);
  bystander.trim();
  pool.trim(128 * mib);
  CHECK(sim::usage(0).pinned_bytes > 60 * mib);
  CHECK_FALSE(hold.timed_out());
  hold.release();
  pool.trim();
  CHECK(sim::usage(0).pinned_bytes == 0);
}

TEST_CASE("a growing pinned pool leaves no thread at work for a reset to meet, and drain unpins") {
  RUN_ALONE();
  const PinnedPool pool = announced_pool();
  Bytes::uninitialized(60 * mib, pool).reset();
  pool.reset_peaks();
  Bytes::uninitialized(kib, pool).reset();
  CHECK(calls_on_other_threads([&] { Bytes::uninitialized(3 * mib, pool).reset(); }) == 0);
  REQUIRE(pool.stats().reserved_bytes < 60 * mib);
  drain();
  CHECK(sim::usage(0).pinned_bytes == pool.stats().reserved_bytes);
}

// The freeing thread is stopped in its first CUDA call, when the block is neither live nor pending.
TEST_CASE("at its limit, a pinned pool waits for a free that another thread is in the middle of") {
  RUN_ALONE();
  const Stream stream = Stream::create();
  const PinnedPool pool({.max_bytes = 4 * mib});
  auto block = Bytes::uninitialized(4 * mib, pool);
  use_on(block, stream);
  std::future<Bytes> next;
  sim::set_violation_handler([&](const sim::Violation&) {
    sim::forbid_calls(false);
    next = std::async(std::launch::async, [&] { return Bytes::uninitialized(4 * mib, pool); });
    next.wait_for(std::chrono::milliseconds(100));
  });
  sim::forbid_calls(true);
  block.reset();
  REQUIRE(next.valid());
  stream.synchronize();
  CHECK(next.get().size() == 4 * mib);
}

// Adding a pending block polls the others now and then, which a callback may not do.
TEST_CASE(
    "many pinned blocks can be freed in a callback under their copies, and a snapshot taken") {
  const Stream stream = Stream::create();
  const Stream other = Stream::create();
  DeviceBuffer<std::byte> device(64, stream);
  struct State {
    PinnedPool pool;
    std::vector<Bytes> blocks;
    std::size_t waiting = 0;
  } state;
  Hold hold(stream);
  for (int i = 0; i < 40; ++i)
    copy_async(state.blocks.emplace_back(Bytes::zeroed(64, state.pool)), device, stream);
  state.blocks.pop_back();
  const auto drop = [](void* data) {
    State& given = *static_cast<State*>(data);
    given.blocks.clear();
    given.waiting = snapshot(given.pool).split.waiting_bytes;
  };
  REQUIRE_CUDA(cudaLaunchHostFunc(other.get(), drop, &state));
  other.synchronize();
  CHECK(state.waiting == 40 * 256);
  hold.release();
  stream.synchronize();
  drain();
  state.pool.trim();
  CHECK(state.pool.stats().reserved_bytes == 0);
}

}  // namespace
}  // namespace gpubuf::test

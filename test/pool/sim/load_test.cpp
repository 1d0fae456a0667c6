// What the device pool takes from CUDA under load.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <deque>
#include <future>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/sim.hpp>
#include <optional>

#include "support/hold.hpp"
#include "support/messages.hpp"
#include "support/runtime.hpp"
#include "support/sim/alone.hpp"

namespace gpubuf::test {
namespace {

using namespace std::chrono_literals;
using Bytes = DeviceBuffer<std::byte>;

template <std::invocable Work>
std::uint64_t calls_of(Work work) {
  const auto before = sim::this_thread_call_count();
  work();
  return sim::this_thread_call_count() - before;
}

TEMPLATE_TEST_CASE("on a full device a request waits for another pool's pending free", "", Pooled,
                   Malloc) {
  RUN_ALONE();
  using Buffer = DeviceBuffer<std::byte, Owning, TestType>;
  sim::set_memory_limit(0, 256 * mib);
  const Stream held = Stream::create();
  const Stream stream = Stream::create();
  std::optional<DevicePool> other(std::in_place);
  Hold hold(held);
  Bytes(200 * mib, held, *other).reset();
  if (GENERATE(false, true)) other.reset();

  CHECK_THROWS_AS(Buffer(300 * mib, stream), OutOfMemory);  // at once: no wait could help
  auto request = std::async(std::launch::async, [&] { return Buffer(200 * mib, stream).size(); });
  CHECK(request.wait_for(200ms) == std::future_status::timeout);
  hold.release();
  CHECK(request.get() == 200 * mib);
  CHECK_FALSE(hold.timed_out());
  drain();
  DevicePool::default_pool().trim();
}

TEST_CASE("running out says so if the cause is addresses") {
  RUN_ALONE();
  const Stream stream = Stream::create();
  sim::fail_every_call("cuMemAddressReserve", cudaErrorMemoryAllocation);
  CHECK_REFUSED(OutOfMemory, Mentions("addresses"), Bytes(mib, stream));
}

TEST_CASE("a pool's addresses follow its use") {
  RUN_ALONE();
  const Stream stream = Stream::create();
  const DevicePool pool;
  const Bytes small(256, stream, pool);
  CHECK(sim::usage(0).reserved_address_bytes <= 128 * mib);
  Bytes(4 * gib, stream, pool).reset();
  stream.synchronize();
  pool.trim();
  CHECK(sim::usage(0).reserved_address_bytes <= 128 * mib);
}

TEST_CASE("events level off while buffers are dropped under a held stream") {
  RUN_ALONE();
  drain();  // the pool of the case before ends in the background, and keeps its events until then
  const Stream home = Stream::create();
  const Stream held = Stream::create();
  const DevicePool pool({.initial_bytes = 64 * mib, .max_idle_bytes = GENERATE(unlimited, mib)});
  const Hold hold(held);
  for (int i = 0; i < 3000; ++i) Bytes(64, home, pool).use_on(held);
  CHECK(sim::usage(0).live_events <= 300);
}

TEST_CASE("a bare free on a busy second stream costs the same however many are pending") {
  const Stream first = Stream::create();
  const Stream held = Stream::create();
  const DevicePool pool;
  const Hold hold(held);
  const auto calls_for = [&](int rounds) {
    return calls_of([&] {
      for (int i = 0; i < rounds; ++i) pool.deallocate(pool.allocate(mib, first), mib, held);
    });
  };
  const auto early = calls_for(100);
  calls_for(800);
  CHECK(calls_for(100) <= early + early / 4);
}

TEST_CASE("a miss costs the same among ten times the busy streams") {
  const auto calls_among = [](std::size_t count) {
    const DevicePool pool;
    const Stream gate = Stream::create();
    const Hold hold(gate);
    const Event opened = gate.record();
    std::deque<Stream> streams;
    const auto add_streams = [&](std::size_t more) {
      for (; more != 0; --more) {
        streams.emplace_back(Stream::create()).wait(opened);
        Bytes(2 * mib, streams.back(), pool).reset();
      }
    };
    add_streams(count);
    return calls_of([&] { add_streams(20); });
  };
  const auto among_few = calls_among(50);
  CHECK(calls_among(500) <= among_few + among_few / 4);
}

}  // namespace
}  // namespace gpubuf::test

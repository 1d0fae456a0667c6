// The table of streams, in a process that meets ever new handles.
#include "order/stream_table.hpp"

#include <catch2/catch_test_macros.hpp>
#include <deque>
#include <future>
#include <gpubuf/gpubuf.hpp>
#include <set>

#include "support/hold.hpp"
#include "support/runtime.hpp"
#include "support/sim/alone.hpp"

namespace gpubuf::test {
namespace {

using namespace std::chrono_literals;

TEST_CASE("the state of a destroyed stream passes to the next new handle") {
  RUN_ALONE();
  std::deque<RawStream> squatters;  // keep CUDA from handing a handle out again
  std::set<const detail::StreamState*> states;
  for (int i = 0; i < 500; ++i) {
    const Stream stream = Stream::create();
    DeviceBuffer<int>(100, stream).reset();
    states.insert(detail::StreamState::of(stream));
    squatters.emplace_back();
  }
  CHECK(states.size() <= 2);
}

TEST_CASE("the states of raw streams that are out of use pass to new handles") {
  RUN_ALONE();
  std::deque<RawStream> streams;
  std::set<const detail::StreamState*> states;
  for (int round = 0; round < 8; ++round) {
    for (int i = 0; i < 50; ++i) {
      DeviceBuffer<int>(100, streams.emplace_back().get()).reset();
      states.insert(&*detail::resolve(streams.back().get()));
    }
    std::this_thread::sleep_for(110ms);
  }
  CHECK(states.size() <= 110);
}

TEST_CASE("a raw stream that lost its state keeps its freed memory from the new handle") {
  RUN_ALONE();
  const DevicePool pool;
  const RawStream old;
  Hold hold(old.get());
  const detail::StreamState* const state = &*detail::resolve(old.get());
  const void* const freed = DeviceBuffer<int>(1000, old.get(), pool).data();

  std::deque<RawStream> streams;
  REQUIRE(eventually([&] {
    std::this_thread::sleep_for(60ms);
    return &*detail::resolve(streams.emplace_back().get()) == state;
  }));
  CHECK(DeviceBuffer<int>(1000, streams.back().get(), pool).data() != freed);
  CHECK(DeviceBuffer<int>(1000, old.get(), pool).stream().get() == old.get());
}

TEST_CASE("threads find their own streams while states pass between handles") {
  const auto work = [] {
    bool all_right = true;
    std::deque<RawStream> raw;
    for (int i = 0; i < 400; ++i) {
      const Stream owned = Stream::create();
      cudaStream_t const handle = raw.emplace_back().get();
      all_right &= detail::resolve(handle)->handle() == handle &&
                   &*detail::resolve(owned.get()) == detail::StreamState::of(owned);
      if (i % 3 == 0) raw.pop_front();
    }
    return all_right;
  };
  std::vector<std::future<bool>> threads(4);
  for (auto& thread : threads) thread = std::async(std::launch::async, work);
  for (auto& thread : threads) CHECK(thread.get());
}

}  // namespace
}  // namespace gpubuf::test

#include <gpubuf/sim.hpp>

#include "pool/unit/sim/parts.hpp"
#include "support/runtime.hpp"

namespace gpubuf::detail {
namespace {

using test::eventually;

struct InTransit : PoolParts {
  /// Drops a block of `a` while `b` uses it.
  void set_aside(std::size_t bytes) {
    PoolBlock& block = *take(a, bytes);
    Arena& home = *block.arena;
    transit.take_in_block(block, on_a, {on_b.record()});
    CHECK_FALSE(home.end_record());
  }
  [[nodiscard]] bool becomes_idle(std::size_t bytes) {
    return eventually([&] {
      transit.advance_all(FenceMethod::any, Transit::every_stream);
      return space.idle.bytes() == bytes;
    });
  }

  Transit& transit = space.transit;
  ActiveStream on_a{*StreamState::of(a)};
  ActiveStream on_b{*StreamState::of(b)};
};

TEST_CASE_METHOD(InTransit, "space becomes idle once its stream has passed its frees") {
  Arena& own = arena(a, 4 * mib);
  test::Hold hold(a);
  free(*take(a, mib), a);
  transit.take_in_all(own);
  CHECK(transit.advance_all(FenceMethod::any, Transit::every_stream).bytes == 4 * mib);
  CHECK(space.idle.bytes() == 0);
  hold.release();
  CHECK(becomes_idle(4 * mib));
  CHECK(transit.bytes() == 0);
}

TEST_CASE_METHOD(InTransit, "space whose stream was synchronized is idle with no CUDA call") {
  Arena& own = arena(a, 4 * mib);
  free(*take(a, mib), a);
  a.synchronize();
  const auto calls = sim::this_thread_call_count();
  CHECK(transit.advance(transit.take_in_all(own), FenceMethod::unobtrusive) == nullptr);
  CHECK((space.idle.bytes() == 4 * mib && sim::this_thread_call_count() == calls));
}

TEST_CASE_METHOD(InTransit,
                 "pending space goes back to its own stream, or to one that is ordered after it") {
  Arena& own = arena(a, 4 * mib);
  const test::Hold hold(a);
  const FencePtr too_early = on_a.record();
  free(*take(a, mib), a);
  transit.take_in_all(own);
  CHECK_FALSE(transit.give_back(arena(b), life(b), request(mib)));
  CHECK_FALSE(transit.hand_over(too_early->point(), arena(b), life(b), request(mib)));
  SECTION("its own") { CHECK(transit.give_back(own, life(a), request(mib))); }
  SECTION("another") {
    CHECK(transit.hand_over(on_a.record()->point(), arena(b), life(b), request(mib)));
  }
  CHECK(transit.bytes() == 0);
}

TEST_CASE_METHOD(InTransit, "a block that is set aside goes to nobody before its other uses end") {
  Arena& own = arena(a, 4 * mib);
  test::Hold hold(b);
  set_aside(4 * mib);
  a.synchronize();
  CHECK_FALSE(transit.give_back(own, life(a), request(mib)));
  CHECK(transit.advance_all(FenceMethod::any, Transit::every_stream).bytes == 4 * mib);
  CHECK(transit.close(Context::of(0)).fences.size() == 1);
  hold.release();
  CHECK(becomes_idle(4 * mib));
}

TEST_CASE_METHOD(InTransit,
                 "a stream waits for its oldest block only when three rounds are set aside") {
  Arena& own = arena(a, 12 * mib);
  const test::Hold hold(b);
  for (int round = 0; round < 3; ++round) {
    CHECK_FALSE(transit.wait_for_oldest(on_a, Transit::Patience::bounded));
    set_aside(4 * mib);
  }
  CHECK(transit.wait_for_oldest(on_a, Transit::Patience::bounded));
  CHECK(transit.give_back(own, life(a), request(mib)));
  CHECK((own.counts().free_bytes == 4 * mib && transit.bytes() == 8 * mib));
}

TEST_CASE_METHOD(InTransit, "the space of a capturing stream is not counted as coming") {
  Arena& own = arena(a, 4 * mib);
  free(*take(a, mib), a);
  transit.take_in_all(own);
  const test::Graph graph(
      a, [&] { CHECK(transit.advance_all(FenceMethod::any, Transit::every_stream).bytes == 0); });
  CHECK(transit.bytes() == 4 * mib);
  CHECK(becomes_idle(4 * mib));
}

}  // namespace
}  // namespace gpubuf::detail

#include "space/unit/sim/parts.hpp"
#include "support/aborts.hpp"

namespace gpubuf::detail {

TEST_CASE_METHOD(PoolParts, "an arena serves only its own stream, and counts what it has lent") {
  Arena& own = arena(a, 8 * mib);
  CHECK(own.take(life(b).get(), request(mib), heap::Heap::Search::quick) == nullptr);
  PoolBlock& block = *take(a, 3 * mib + 1);
  CHECK(own.live_bytes() == 3 * mib + 1);
  CHECK(take(a, 5 * mib) == nullptr);
  CHECK(own.give_back(block, life(b).get()) == Arena::Freed::other_stream);
  free(block, a);
  CHECK((own.live_bytes() == 0 && own.counts().frees == 1 && own.largest_free() == 8 * mib));
}

TEST_CASE_METHOD(PoolParts, "a block is ready at the stamp of its arena's last free") {
  arena(a, 2 * mib);
  PoolBlock& first = *take(a, mib);
  CHECK(life(a)->has_completed(first.ready_stamp));
  free(first, a);
  PoolBlock& second = *take(a, mib);
  CHECK_FALSE(life(a)->has_completed(second.ready_stamp));
  a.synchronize();
  CHECK(life(a)->has_completed(second.ready_stamp));
  free(second, a);
}

TEST_CASE_METHOD(PoolParts, "a resting arena gives up its space only after a mark") {
  Arena& own = arena(a, 2 * mib);
  free(*take(a, mib), a);
  own.spill(space.range, Arena::Spill::resting);
  CHECK(space.range.size() == 0);
  StreamState::of(a)->mark();
  own.spill(space.range, Arena::Spill::resting);
  CHECK(space.range.free_bytes() == 2 * mib);
  CHECK(space.range.idle_bytes() == 0);
}

TEST_CASE_METHOD(PoolParts,
                 "a free needs attention until its arena is listed, and while it holds the pool") {
  Arena& own = arena(a, 128 * kib);
  CHECK(own.give_back(*take(a, kib), life(a).get()) == Arena::Freed::needs_attention);
  CHECK_FALSE(own.end_record());
  space.arenas.list(own);
  CHECK(own.give_back(*take(a, kib), life(a).get()) == Arena::Freed::done);

  PoolBlock& block = *take(a, kib);
  int holds = 0;
  for (int i = 0; i < 2; ++i) own.hold_pool([&] { ++holds; });
  CHECK(holds == 1);
  CHECK(own.give_back(block, life(a).get()) == Arena::Freed::needs_attention);
  CHECK(own.end_record());
}

TEST_CASE_METHOD(PoolParts, "the validators notice a damaged heap and a lost range") {
  arena(a, 4 * mib);
  PoolBlock& block = *take(a, mib);
  CHECK_FALSE(test::aborts([&] { space.validate_at_rest(); }));
  CHECK(test::aborts([&] { block.size += block_unit, space.validate(); }));
  CHECK(test::aborts([&] {
    heap::Bundle lost;
    static_cast<void>(space.pages.grow({}, 2 * mib, lost));
    space.validate_at_rest();
  }));
  free(block, a);
}

}  // namespace gpubuf::detail

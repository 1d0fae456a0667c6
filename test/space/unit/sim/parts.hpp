// The parts of a pool, with no pool around them.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <gpubuf/pool_stats.hpp>

#include "order/active_stream.hpp"
#include "space/pool_space.hpp"
#include "support/hold.hpp"
#include "support/runtime.hpp"

namespace gpubuf::detail {

struct PoolParts {
  PoolParts() = default;
  PoolParts(const PoolParts&) = delete;
  PoolParts& operator=(const PoolParts&) = delete;
  ~PoolParts() { space.validate_at_rest(); }

  static Request request(std::size_t bytes) { return {bytes, round_up(bytes, block_unit), 1}; }
  static const LifePtr& life(const Stream& stream) { return StreamState::of(stream)->life(); }

  void grow(std::size_t bytes) {
    heap::Bundle pages;
    REQUIRE(space.pages.grow({}, bytes, pages) == Shortage::none);
    space.range.add_idle(std::move(pages));
  }
  /// A stream's arena, with `bytes` of new pages.
  Arena& arena(const Stream& stream, std::size_t bytes = 0) {
    Arena& found = space.arenas.find_or_add(StreamState::of(stream)->index());
    found.pass_to(life(stream), space.range);
    if (bytes == 0) return found;
    grow(round_up(bytes, 2 * mib));
    REQUIRE(found.refill(life(stream).get(), space.range, request(bytes), Search::thorough));
    return found;
  }
  PoolBlock* take(const Stream& stream, std::size_t bytes) {
    return arena(stream).take(life(stream).get(), request(bytes), heap::Heap::Search::thorough);
  }
  static void free(PoolBlock& block, const Stream& stream) {
    Arena& home = *block.arena;
    if (home.give_back(block, life(stream).get()) == Arena::Freed::needs_attention)
      CHECK_FALSE(home.end_record());
  }

  Stream a = Stream::create();
  Stream b = Stream::create();
  CallScope scope{Context::of(0)};
  PoolSpace space{nullptr, false, Context::of(0), true, unlimited, false};
};

}  // namespace gpubuf::detail

#include "pool/supply.hpp"

#include <algorithm>

namespace gpubuf::detail {
namespace {

// Bounds the cost of a miss. Only visits that bring nothing count: any other is paid for by a free.
constexpr std::size_t most_fruitless_visits = 16;
// An event on a stream with nothing to do can need a second look to be seen as complete.
constexpr int looks_at_new_events = 3;
// Streams that take turns would pass small blocks back and forth for ever, at an event each time.
// So the pool grows by up to this much for streams that come back for what they gave.
constexpr std::size_t comfort_bytes = 16 * mib;

// Moving a page costs twice what making one does, and a stream in steady use may want the hole
// again. So its pages are moved only when the pool is this far above its peak of live bytes, and
// only so often for each doubling: a loop that keeps needing a move gets new pages in the end.
constexpr std::size_t peak_per_spare_byte = 20;
constexpr std::size_t moves_per_doubling = 8;

}  // namespace

Demand Supply::demand_of(const Request& request, const ActiveStream& stream) {
  // A graph may be launched on any stream, so it gets only memory that is idle.
  if (stream.is_capturing() && request.size != 0)
    return {request, stream, space_.arenas.for_graphs(), nullptr};
  const LifePtr& life = stream.state().life();
  Arena& arena = space_.arenas.find_or_add(stream.state().index());
  // Under a reused handle, the free space is still in the order of the stream that had it before.
  while (!arena.try_pass_to(life)) space_.transit.take_in_all(arena);
  return {request, stream, arena, life};
}

PoolBlock* Supply::take_from_arena(const Demand& demand) {
  space_.arenas.list(demand.arena);
  const auto take = [&] {
    return demand.arena.take(demand.life.get(), demand.request, heap::Heap::Search::thorough);
  };
  if (PoolBlock* const block = take()) return block;
  // In steady use, small blocks would cut up the large holes for good.
  return !demand.arena.is_in_steady_use() && demand.arena.rebalance(demand.request) ? take()
                                                                                    : nullptr;
}

PoolBlock* Supply::take_own(const Demand& demand) {
  do {
    space_.transit.give_back(demand.arena, demand.life, demand.request);
    if (PoolBlock* const block = take_from_arena(demand)) return block;
    if (space_.idle.largest() >= demand.request.room()) break;
  } while (space_.transit.wait_for_oldest(demand.stream, Transit::Patience::bounded));
  return nullptr;
}

PoolBlock* Supply::take(const Demand& demand) {
  if (PoolBlock* const block = take_own(demand)) return block;
  const std::lock_guard lock(mutex_);
  if (PoolBlock* const block = take_idle(demand)) return block;
  if (PoolBlock* const block = take_from_predecessors(demand)) return block;
  Shortage shortage = Shortage::none;
  if (demand.request.room() <= excess(comfort_bytes, comfort_used_) && demand.arena.has_given()) {
    const std::size_t before = space_.pages.reserved();
    PoolBlock* const block = take_new(demand, Urgency::normal, shortage);
    comfort_used_ += excess(space_.pages.reserved(), before);
    if (block != nullptr) return block;
  }
  if (PoolBlock* const block = take_from_others(demand)) return block;
  return take_new(demand, Urgency::normal, shortage);
}

PoolBlock* Supply::take_idle(const Demand& demand) {
  while (true) {  // another thread on the same stream may get there first
    if (PoolBlock* const block = take_from_arena(demand)) return block;
    FreeSpace share;
    if (!space_.idle.take(demand.request.room(), demand.arena.share(demand.request), share.ranges))
      return nullptr;
    demand.arena.add(std::move(share), demand.request);
  }
}

// What a stream freed before a point that this one waits for is in this one's order too.
PoolBlock* Supply::take_from_predecessors(const Demand& demand) {
  if (!demand.life) return nullptr;
  const Predecessors predecessors = demand.life->predecessors();
  for (const StreamPoint& point : predecessors.points()) {
    Arena* const arena = space_.arenas.find(point.stream);
    const LifePtr life = arena != nullptr ? arena->life() : nullptr;
    if (life && life->serial() == point.life) {
      const bool is_steady = arena->is_in_steady_use();
      space_.transit.take_in(life, [&](FreeSpace& into) {
        is_steady ? arena->extract_fit(life.get(), point.tick, demand.request.room(), into)
                  : arena->extract_all(life.get(), point.tick, into);
      });
    }
    if (!space_.transit.hand_over(point, demand.arena, demand.life, demand.request)) continue;
    if (PoolBlock* const block = take_from_arena(demand)) return block;
  }
  return nullptr;
}

void Supply::look_until_idle(const LifePtr& life, FenceMethod method) {
  for (int look = 0; look < looks_at_new_events && space_.transit.advance(life, method); ++look) {
  }
}

PoolBlock* Supply::take_from_others(const Demand& demand) {
  const std::size_t room = demand.request.room();
  const auto has_room = [&] { return space_.idle.largest() >= room; };
  Transit& transit = space_.transit;

  transit.advance_all(FenceMethod::unobtrusive, most_fruitless_visits);
  std::size_t fruitless = 0;
  if (!has_room()) {
    space_.arenas.visit_listed([&](Arena& arena) {
      if (&arena == &demand.arena) return true;
      const LifePtr life = arena.life();
      if (!arena.is_in_steady_use()) {
        look_until_idle(transit.take_in_all(arena), FenceMethod::unobtrusive);
      } else if (++fruitless; demand.request.is_large() && life) {
        // A hole that its stream is known to be done with costs no event.
        transit.take_in(life, [&](FreeSpace& into) {
          arena.extract_fit(life.get(), life->completed(), room, into);
        });
        transit.advance(life, FenceMethod::unobtrusive);
      }
      return fruitless < most_fruitless_visits && !has_room();
    });
  }
  if (!has_room()) transit.advance_all(FenceMethod::unobtrusive, most_fruitless_visits);

  // Its own holes may merge with the idle space beside them, or have whole pages to move.
  const std::size_t own = demand.arena.counts().free_bytes;
  const bool may_help = own != 0 && own + space_.idle.bytes() >= std::min(room, usual_page_bytes);
  if (!has_room() && may_help && !demand.arena.is_in_steady_use()) {
    look_until_idle(transit.take_in_all(demand.arena), FenceMethod::any);
  }
  transit.give_back(demand.arena, demand.life, demand.request);
  return take_idle(demand);
}

PoolBlock* Supply::take_new(const Demand& demand, Urgency urgency, Shortage& shortage) {
  while (true) {
    if (PoolBlock* const block = take_idle(demand)) return block;
    shortage = grow(demand, urgency);
    if (shortage != Shortage::none) return nullptr;
  }
}

// The largest free range, the arena's or an idle one, that new pages can be put right after.
heap::Range Supply::choose_tail(const Demand& demand, heap::Bundle& idle) {
  const std::size_t room = demand.request.room();
  PageSource& source = space_.pages.source();
  const auto can_extend = [&](const heap::Range& tail) {
    // With some to spare, since pages that are moved can add up to more than is needed.
    return source.can_extend(tail.end(),
                             round_up(excess(room, tail.size) + usual_page_bytes, source.unit()));
  };
  heap::Range best;
  for (const heap::Range& tail : demand.arena.tails()) {
    if ((best.end() == 0 || tail.size > best.size) && can_extend(tail)) best = tail;
  }
  space_.idle.take_largest_if(
      [&](const heap::Range& tail) { return tail.size > best.size && can_extend(tail); }, idle);
  return idle.empty() ? best : idle.last();
}

void Supply::make_own_pages_idle(const Demand& demand, std::size_t bytes, std::uintptr_t spared) {
  const std::size_t reserved = space_.pages.reserved();
  const std::size_t peak =
      std::max(space_.arenas.raise_peak(), demand.arena.live_bytes() + demand.request.bytes);
  const std::size_t price = std::max(bytes, reserved / moves_per_doubling);
  if (!demand.life || reserved + bytes <= peak + peak / peak_per_spare_byte || move_credit_ < price)
    return;
  const std::size_t before = space_.idle.bytes();
  space_.transit.take_in(demand.life, [&](FreeSpace& into) {
    demand.arena.extract_pages(demand.life.get(), space_.pages, bytes, spared, into);
  });
  look_until_idle(demand.life, FenceMethod::any);
  space_.transit.give_back(demand.arena, demand.life, demand.request);
  if (space_.idle.bytes() > before) move_credit_ -= price;
}

Shortage Supply::grow(const Demand& demand, Urgency urgency) {
  PageSource& source = space_.pages.source();
  const bool is_large = demand.request.is_large();
  IdleLoan idle_tail{space_.idle};
  const heap::Range tail =
      is_large ? choose_tail(demand, idle_tail.space) : heap::Range{shared_end_, 0};
  const std::size_t needed =
      round_up(std::max<std::size_t>(excess(demand.request.room(), tail.size), 1), source.unit());

  IdleLoan moved{space_.idle};
  if (is_large && source.can_move()) {
    const std::size_t misses = urgency == Urgency::normal ? most_fruitless_visits : SIZE_MAX;
    space_.idle.take_pages(needed, misses, moved.space);
    if (moved.space.bytes() < needed && urgency == Urgency::normal) {
      make_own_pages_idle(demand, needed - moved.space.bytes(), tail.end());
      space_.idle.take_pages(needed, misses, moved.space);
    }
  }
  const std::size_t step = moved.space.empty() ? source.step(demand.arena.counts().size) : 0;
  Extension extension{{tail.end()}, needed, step};
  if (const Shortage shortage = lay_out(extension, moved.space); shortage != Shortage::none)
    return shortage;

  FreeSpace grown{std::move(extension.grown)};
  if (is_large) {
    demand.arena.note_growth(grown.ranges.last().end());
    grown.ranges.merge(std::move(idle_tail.space));
    demand.arena.add(std::move(grown), demand.request);
  } else {
    shared_end_ = grown.ranges.last().end();
    space_.idle.add(std::move(grown.ranges));
  }
  return Shortage::none;
}

Shortage Supply::lay_out(Extension& extension, heap::Bundle& moved) {
  PageTable& pages = space_.pages;
  const std::size_t least = excess(extension.least, moved.bytes());
  const std::size_t ahead = least == 0 ? 0 : excess(extension.most, moved.bytes());
  const std::size_t most = std::max(least, std::min(ahead, pages.room()));
  const std::size_t before = pages.reserved();
  const std::size_t moving = moved.bytes();
  Shortage shortage = pages.grow(extension.place, most, moved, extension.grown);
  if (shortage != Shortage::none && most != least && moved.bytes() == moving)
    shortage = pages.grow(extension.place, least, moved, extension.grown);
  move_credit_ = std::min(move_credit_ + excess(pages.reserved(), before), pages.reserved());
  return shortage;
}

Shortage Supply::extend(Extension& extension) {
  const std::lock_guard lock(mutex_);
  IdleLoan moved{space_.idle};
  const auto has_enough = [&] {
    space_.idle.take_pages(extension.most, most_fruitless_visits, moved.space);
    return moved.space.bytes() >= extension.least;
  };
  if (!has_enough()) space_.transit.advance_all(FenceMethod::unobtrusive, most_fruitless_visits);
  std::size_t fruitless = 0;
  if (!has_enough()) {
    space_.arenas.visit_listed([&](Arena& arena) {
      if (arena.counts().free_bytes < space_.pages.source().unit() ||
          (&arena != extension.donor && arena.is_in_steady_use())) {
        return ++fruitless < most_fruitless_visits;
      }
      look_until_idle(space_.transit.take_in_all(arena), FenceMethod::unobtrusive);
      return !has_enough();
    });
  }
  return lay_out(extension, moved.space);
}

Transit::Pending Supply::make_all_idle() {
  space_.arenas.visit_listed([&](Arena& arena) { return space_.transit.take_in_all(arena), true; });
  return space_.transit.advance_all(FenceMethod::any, Transit::every_stream);
}

Supply::Attempt Supply::take_all_that_is_idle(const Demand& demand) {
  const std::lock_guard lock(mutex_);
  space_.arenas.list(demand.arena);
  Attempt attempt{.pending = make_all_idle()};
  attempt.block = take_new(demand, Urgency::last_resort, attempt.shortage);
  return attempt;
}

Supply::Attempt Supply::take_all_that_is_idle(Extension& extension) {
  const std::lock_guard lock(mutex_);
  Attempt attempt{.pending = make_all_idle()};
  IdleLoan moved{space_.idle};
  space_.idle.take_pages(extension.least, SIZE_MAX, moved.space);
  attempt.shortage = lay_out(extension, moved.space);
  return attempt;
}

PoolBlock* Supply::take_by_waiting(const Demand& demand) {
  do {
    while (space_.transit.wait_for_fit(demand.arena, demand.stream, demand.request)) {
      if (PoolBlock* const block = take_from_arena(demand)) return block;
    }
  } while (space_.transit.wait_for_oldest(demand.stream, Transit::Patience::none));
  return nullptr;
}

Shortage Supply::reserve(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  heap::Bundle none;
  IdleLoan grown{space_.idle};
  return space_.pages.grow({}, bytes, none, grown.space);
}

void Supply::gather_all() {
  const std::lock_guard lock(mutex_);
  space_.arenas.visit_listed([&](Arena& arena) { return space_.transit.take_in_all(arena), true; });
}

}  // namespace gpubuf::detail

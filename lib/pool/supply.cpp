#include "pool/supply.hpp"

namespace gpubuf::detail {

Demand Supply::demand_of(const Request& request, const ActiveStream* stream) {
  if (stream == nullptr) return {request, nullptr, space_.arenas.streamless(), nullptr};
  const LifePtr& life = stream->state().life();
  Arena& arena = space_.arenas.find_or_add(stream->state().index());
  arena.pass_to(life, space_.range);
  return {request, stream, arena, life};
}

PoolBlock* Supply::take_fitting(const Demand& demand, Search search) {
  const auto& [request, stream, arena, life] = demand;
  if (request.is_large()) {
    PoolBlock* const block = space_.range.take(life.get(), request, arena, search);
    if (block != nullptr) arena.count_record(request.bytes);
    return block;
  }
  while (true) {  // another thread on the same stream may get there first
    if (PoolBlock* const block = arena.take(life.get(), request, Search::thorough)) return block;
    if (!arena.refill(life.get(), space_.range, request, search)) return nullptr;
    space_.arenas.list(arena);
  }
}

PoolBlock* Supply::take_joined(const Demand& demand) {
  PoolBlock* const block = take_fitting(demand);
  return block == nullptr && space_.range.join(demand.life, demand.request.room())
             ? take_fitting(demand)
             : block;
}

PoolBlock* Supply::take(const Demand& demand) {
  const StreamLife* const life = demand.life.get();
  if (life != nullptr) space_.set_aside.collect(*life);
  if (PoolBlock* const block = take_fitting(demand, Search::quick)) return block;

  space_.collect(tuning::streams_per_miss, life);
  do {
    if (PoolBlock* const block = take_joined(demand)) return block;
  } while (life != nullptr &&
           space_.set_aside.wait_for_oldest(*demand.stream, SetAside::Patience::bounded));

  space_.clear_quarantine_if(context_,
                             [&] { return space_.quarantine.is_due(demand.request.size); });
  if (demand.request.is_large()) demand.arena.spill(space_.range, Arena::Spill::usable);
  space_.gather_resting();
  // Or the holes of streams that have ended could pile up faster than misses come to them.
  while (space_.collect(tuning::streams_per_miss, life) >= tuning::streams_per_miss / 2) {
  }

  const std::lock_guard lock(mutex_);
  Shortage shortage = Shortage::none;
  return take_new(demand, false, shortage);
}

PoolBlock* Supply::take_by_releasing(const Demand& demand, Shortage& shortage) {
  const std::lock_guard lock(mutex_);
  return take_new(demand, true, shortage);
}

PoolBlock* Supply::take_by_waiting(const Demand& demand) {
  if (demand.stream == nullptr || !demand.stream->is_live()) return nullptr;
  do {
    for (const StreamLife::Mark& mark :
         space_.range.marks_to_join(*demand.life, demand.request.room())) {
      if (!mark.fence) continue;
      demand.stream->wait(mark.fence);
      demand.life->follow(mark.point, {});
    }
    if (PoolBlock* const block = take_joined(demand)) return block;
  } while (space_.set_aside.wait_for_oldest(*demand.stream, SetAside::Patience::none));
  return nullptr;
}

// The most free space that new pages can be put right after.
heap::Range Supply::choose_tail(const Demand& demand) {
  PageTable& pages = space_.pages;
  heap::Range best{end_, 0};
  for (const std::uintptr_t end : {end_, space_.range.largest_for(demand.life.get()).end()}) {
    const heap::Range tail = space_.range.tail(demand.life.get(), end);
    const std::size_t missing = std::max<std::size_t>(excess(demand.request.room(), tail.size), 1);
    if (tail.size > best.size && pages.can_extend(end, round_up(missing, pages.unit())))
      best = tail;
  }
  return best;
}

// Best fit keeps a pool tight, but for a block that is a good part of it. Then it is worth trading
// scattered idle pages for new ones.
bool Supply::is_too_scattered(const Demand& demand, std::size_t growth) {
  const std::size_t reserved = space_.pages.reserved();
  if (!space_.pages.maps() ||
      demand.request.size < std::max(reserved / tuning::pool_per_traded_byte, usual_page_bytes))
    return false;
  // Space that has been in the quarantine will be again.
  const std::size_t quarantined = space_.has_anchor() ? Quarantine::most_bytes : 0;
  const std::size_t live =
      std::max(space_.arenas.peak().get(), space_.arenas.live_bytes() + demand.request.size) +
      quarantined;
  return reserved + growth > live + live / tuning::live_per_spare_byte + usual_page_bytes +
                                 traded_ / tuning::traded_per_spare_byte;
}

PoolBlock* Supply::take_new(const Demand& demand, bool may_release, Shortage& shortage) {
  PageTable& pages = space_.pages;
  bool has_collected = false;
  while (true) {  // another thread may take the new pages, or the tail
    shortage = Shortage::none;
    if (PoolBlock* const block = take_joined(demand)) return block;
    const heap::Range tail = choose_tail(demand);
    const std::size_t reserved = space_.pages.reserved();
    const std::size_t least =
        round_up(std::max<std::size_t>(excess(demand.request.room(), tail.size), 1), pages.unit());
    const bool is_filling = !space_.range.has_had_frees() && may_map_ahead_;
    if (!is_filling) filled_ = 0;
    const std::size_t ahead =
        std::min(filled_ / tuning::pool_per_byte_ahead, tuning::most_bytes_ahead);
    std::size_t most = std::max({least, pages.step(reserved), round_down(ahead, pages.unit())});
    if (tail.size != 0 && !pages.can_extend(tail.end(), most)) most = least;
    Extension extension{
        {.end = tail.end(), .is_one_step = is_filling && least <= ahead}, least, most};
    if (is_too_scattered(demand, least)) {
      if (!std::exchange(has_collected, true)) {
        space_.collect(tuning::streams_per_miss);  // its own holes too
        continue;
      }
      PageLoan idle{space_.range};
      space_.range.take_pages(least, tuning::holes_per_miss, tail.end(), idle.pages);
      traded_ += idle.pages.bytes();
      space_.pages.release(std::move(idle.pages));
    }
    shortage = add_pages(extension);
    if (shortage == Shortage::none) {
      end_ = extension.grown.last().end();
      displaced_ = 0;
      filled_ += extension.grown.bytes();
      space_.range.add_idle(std::move(extension.grown));
    } else if (!may_release || !release_for(extension, shortage)) {
      return nullptr;
    }
  }
}

Shortage Supply::add_pages(Extension& extension) {
  PageTable& pages = space_.pages;
  const std::size_t most = std::max(extension.least, std::min(extension.most, pages.room()));
  const Shortage shortage = pages.grow(extension.place, most, extension.grown);
  return shortage != Shortage::none && most != extension.least
             ? pages.grow(extension.place, extension.least, extension.grown)
             : shortage;
}

// A request that will be refused all the same costs the pool none of its pages.
bool Supply::release_for(const Extension& extension, Shortage shortage) {
  if (shortage == Shortage::addresses) return false;
  const std::size_t room =
      shortage == Shortage::limit ? space_.pages.room() : DeviceMemory::now().free;
  const std::size_t missing = std::max<std::size_t>(excess(extension.least, room), 1);
  // The tail is no use to a source that cannot put pages after it.
  const bool has_tail = space_.pages.can_extend(extension.place.end, extension.least);
  PageLoan idle{space_.range};
  space_.range.take_pages(missing, SIZE_MAX, has_tail ? extension.place.end : 0, idle.pages);
  if (idle.pages.bytes() < missing) return false;
  space_.pages.release(std::move(idle.pages));
  return true;
}

Shortage Supply::extend(Extension& extension) {
  if (space_.range.free_bytes() != space_.range.idle_bytes())
    space_.collect(tuning::streams_per_miss);
  const std::lock_guard lock(mutex_);
  PageLoan idle{space_.range};
  space_.range.take_pages(excess(extension.most, displaced_), tuning::holes_per_miss, 0,
                          idle.pages);
  displaced_ += idle.pages.bytes();
  space_.pages.release(std::move(idle.pages));
  const Shortage shortage = add_pages(extension);
  displaced_ = excess(displaced_, extension.grown.bytes());
  return shortage;
}

Shortage Supply::extend_by_releasing(Extension& extension) {
  const std::lock_guard lock(mutex_);
  while (true) {
    const Shortage shortage = add_pages(extension);
    if (shortage == Shortage::none || !release_for(extension, shortage)) return shortage;
  }
}

Shortage Supply::reserve(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  PageLoan grown{space_.range};
  const Shortage shortage = space_.pages.grow({}, bytes, grown.pages);
  if (shortage == Shortage::none) end_ = grown.pages.last().end();
  return shortage;
}

void Supply::release_idle(std::size_t keep_bytes) {
  const std::lock_guard lock(mutex_);
  PageLoan idle{space_.range};
  space_.range.take_pages(excess(space_.pages.reserved(), keep_bytes), SIZE_MAX, 0, idle.pages);
  space_.pages.release(std::move(idle.pages));
  displaced_ = traded_ = 0;
}

}  // namespace gpubuf::detail

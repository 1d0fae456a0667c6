#include "space/shared_range.hpp"

#include "observe/snapshot_builder.hpp"
#include "space/arena.hpp"

namespace gpubuf::detail {
namespace {

Stamp& stamp_of(heap::Block& hole) noexcept { return static_cast<PoolBlock&>(hole).ready_stamp; }

Stamp stamp_of(const heap::Block& hole) noexcept {
  return static_cast<const PoolBlock&>(hole).ready_stamp;
}

bool is_hole(const heap::Block& block) noexcept { return block.lists != nullptr; }

// The usable holes on both sides of one, until they have `reach` bytes.
template <std::predicate<const heap::Block&> Usable>
HoleRow row_around(heap::Block* hole, Usable usable, std::size_t reach = SIZE_MAX) noexcept {
  if (hole == nullptr || !usable(*hole)) return {};
  HoleRow row{hole, hole->size, hole};
  while (row.size < reach && usable(*row.first->below))
    row.size += (row.first = row.first->below)->size;
  while (row.size < reach && usable(*row.last->above))
    row.size += (row.last = row.last->above)->size;
  return row;
}

// Improves on `best` with such a row that has `room`, around one of the largest holes of a list.
template <std::predicate<const heap::Block&> Usable>
void find_row(const heap::FreeLists& among, std::size_t room, std::size_t reach, Usable usable,
              HoleRow& best) noexcept {
  std::size_t looks = tuning::holes_per_miss;
  among.for_each(block_unit, [&](heap::Block& hole) {
    const HoleRow row = row_around(&hole, usable, reach);
    if (row.size >= room && (best.first == nullptr || row.size < best.size)) best = row;
    return --looks != 0;
  });
}

}  // namespace

// Holes.

SharedRange::Holes* SharedRange::find_holes(const StreamLife* life) const noexcept {
  const auto found = life != nullptr ? holes_.find(life->serial()) : holes_.end();
  return found != holes_.end() ? &found->second : nullptr;
}

SharedRange::Holes* SharedRange::holes_for(const LifePtr& life) {
  if (!life) return nullptr;
  Holes& holes = holes_[life->serial()];
  if (!holes.life) holes.life = life;
  return &holes;
}

SharedRange::Holes* SharedRange::holes_of(const heap::Block& hole) const noexcept {
  return heap_.is_free(hole) ? nullptr : static_cast<Holes*>(hole.lists);
}

bool SharedRange::is_for(const heap::Block& block, const Holes* own) const noexcept {
  return heap_.is_free(block) || (own != nullptr && block.lists == own);
}

Stamp SharedRange::remove(heap::Block& hole) noexcept {
  Holes* const holes = holes_of(hole);
  if (holes == nullptr) return heap_.take(hole), no_work;
  holes->erase(hole);
  holes->bytes -= hole.size;
  if (stamp_of(hole) >= holes->counted_since) holes->unmarked = excess(holes->unmarked, hole.size);
  return stamp_of(hole);
}

// A small hole with no mark would keep its large neighbours apart for as long as its stream rests.
bool SharedRange::insert(heap::Block& block, Holes* holes, Stamp stamp) noexcept {
  if (holes == nullptr) return heap_.free(block), false;
  for (heap::Block* const neighbour : {block.below, block.above}) {
    if (neighbour->lists != holes) continue;
    stamp = std::max(stamp, remove(*neighbour));
    heap_.fuse(block, *neighbour);
  }
  stamp_of(block) = stamp;
  holes->insert(block);
  holes->bytes += block.size;
  const StreamLife& life = *holes->life;
  if (life.has_marked(stamp)) return false;
  if (life.has_marked(holes->counted_since)) holes->unmarked = 0, holes->counted_since = stamp;
  holes->unmarked += block.size;
  std::size_t kept_apart = 0;
  for (const heap::Block* const neighbour : {block.below, block.above}) {
    if (is_hole(*neighbour) && holes_.size() > 1) kept_apart += neighbour->size;
  }
  const bool is_alone = holes->unheeded >= tuning::most_unheeded_marks;
  if (holes->unmarked + kept_apart < private_share() * (is_alone ? tuning::shares_when_alone : 1))
    return false;
  ++holes->unheeded;
  if (std::exchange(holes->last_marked, block.address) != block.address) holes->repeats = 0;
  return ++holes->repeats <= tuning::most_unheeded_marks;
}

std::size_t SharedRange::private_share() const noexcept {
  return std::max(pages_.reserved() / tuning::pool_per_private_byte, tuning::least_private_bytes) /
         std::max<std::size_t>(holes_.size(), 1);
}

// Taking.

// A hole between others only seems small: a block there would split what is about to be one. On the
// serving trace, fitting by holes and not by rows reserves a third more.
HoleRow SharedRange::best_row(const Holes* own, std::size_t room) const noexcept {
  heap::Block* hole = own != nullptr ? own->find(room, tuning::holes_per_miss) : nullptr;
  heap::Block* const idle = heap_.free_lists().find(room, tuning::holes_per_miss);
  if (idle != nullptr && (hole == nullptr || idle->size < hole->size)) hole = idle;
  HoleRow best = row_around(hole, usable_by(own));
  if (own == nullptr || (hole != nullptr && best.size == hole->size)) return best;

  find_row(heap_.free_lists(), room, SIZE_MAX, usable_by(own), best);
  find_row(*own, room, SIZE_MAX, usable_by(own), best);
  return best;
}

// The result is in no list, and has the latest stamp of its holes.
PoolBlock* SharedRange::cut_best_fit(const StreamLife* life, const Request& request,
                                     std::size_t room, Search search) {
  Holes* const own = find_holes(life);
  const HoleRow row = best_row(own, room);
  const auto may_be_idle = [&](const heap::Block& block) {
    return search == Search::quick && is_hole(block) &&
           holes_of(block)->life->has_marked(stamp_of(block));
  };
  if (row.first == nullptr || may_be_idle(*row.first->below) || may_be_idle(*row.last->above))
    return nullptr;

  heap_.prepare_cuts();
  heap::Block* block = row.first;
  Stamp rest_stamp = remove(*block);
  Stamp stamp = rest_stamp;
  while (block->size < room) {
    stamp = std::max(stamp, rest_stamp = remove(*block->above));
    heap_.fuse(*block, *block->above);
  }
  if (request.alignment > 1) rest_stamp = stamp;
  const auto put_back = [&](heap::Block& rest) {
    insert(rest, rest_stamp != no_work ? own : nullptr, rest_stamp);
  };
  if (const std::size_t skip = -block->address & (request.alignment - 1); skip != 0)
    put_back(*std::exchange(block, &heap_.cut(*block, skip)));
  if (block->size > request.size) put_back(heap_.cut(*block, request.size));
  stamp_of(*block) = stamp;
  return static_cast<PoolBlock*>(block);
}

PoolBlock* SharedRange::take(const StreamLife* life, const Request& request, Arena& arena,
                             Search search) {
  const std::lock_guard lock(lock_);
  PoolBlock* const block = cut_best_fit(life, request, request.room(), search);
  if (block != nullptr) begin_record(*block, request, arena, *this);
  return block;
}

bool SharedRange::take_share(const StreamLife* life, std::size_t least, std::size_t most,
                             heap::Bundle& into, Stamp& ready, Search search) {
  const std::lock_guard lock(lock_);
  PoolBlock* const block = cut_best_fit(life, {most, most, 1}, least, search);
  if (block == nullptr) return false;
  const Stamp stamp = stamp_of(*block);
  const auto undo = on_throw([&] { insert(*block, find_holes(life), stamp); });
  heap_.extract(*block, into);
  ready = std::max(ready, stamp);
  return true;
}

void SharedRange::take_pages(std::size_t bytes, std::size_t misses, std::uintptr_t spared,
                             heap::Bundle& into) {
  const std::lock_guard lock(lock_);
  if (into.bytes() < bytes) pages_.extract_pages(heap_, bytes, misses, spared, into);
}

// Giving.

bool SharedRange::put(PoolBlock& block, const LifePtr& life, Stamp stamp) {
  GPUBUF_ASSERT(block.uses.load() == nullptr && !is_hole(block));
  const std::lock_guard lock(lock_);
  has_had_frees_ = true;
  return insert(block, holes_for(life), stamp);
}

void SharedRange::prepare(const LifePtr& life) {
  const std::lock_guard lock(lock_);
  static_cast<void>(holes_for(life));
}

bool SharedRange::add(heap::Bundle&& space, Holes* holes, Stamp stamp) noexcept {
  bool wants_mark = false;
  while (!space.empty()) wants_mark |= insert(heap_.add_first(space), holes, stamp);
  return wants_mark;
}

bool SharedRange::add(heap::Bundle&& space, const LifePtr& life, Stamp stamp) {
  const std::lock_guard lock(lock_);
  has_had_frees_ |= !space.empty();
  return !space.empty() && add(std::move(space), holes_for(life), stamp);
}

void SharedRange::add_idle(heap::Bundle&& space) noexcept {
  const std::lock_guard lock(lock_);
  heap_.add(std::move(space));
}

PoolBlock& SharedRange::add_ended(heap::Bundle&& space) noexcept {
  const std::lock_guard lock(lock_);
  auto& block = static_cast<PoolBlock&>(heap_.add_first(space));
  block.bytes = 0;
  return block;
}

void SharedRange::end(PoolBlock& block) noexcept {
  const std::lock_guard lock(lock_);
  block.bytes = 0;
}

// Making more fit.

// What another life freed is ready at the taker's present stamp, since its stream has waited.
void SharedRange::fuse(const HoleRow& row, Holes* own) noexcept {
  const auto take_out = [&](heap::Block& hole) {
    const bool is_others = !is_for(hole, own);
    const Stamp stamp = remove(hole);
    return is_others ? own->life->note_free() : stamp;
  };
  heap::Block& whole = *row.first;
  Stamp stamp = take_out(whole);
  while (whole.size < row.size) {
    stamp = std::max(stamp, take_out(*whole.above));
    heap_.fuse(whole, *whole.above);
  }
  insert(whole, stamp != no_work ? own : nullptr, stamp);
}

bool SharedRange::join(const LifePtr& life, std::size_t room) {
  if (!life) return false;
  const Predecessors predecessors = life->predecessors();
  const std::lock_guard lock(lock_);
  const Holes* const own = find_holes(life.get());
  const auto usable = [&](const heap::Block& block) {
    if (!is_hole(block) || is_for(block, own)) return is_hole(block);
    return std::ranges::any_of(predecessors.points(), [&](const StreamPoint& point) {
      return point.life == holes_of(block)->life->serial() && stamp_of(block) < point.tick;
    });
  };
  HoleRow best;
  for (const StreamPoint& point : predecessors.points()) {
    const auto found = holes_.find(point.life);
    if (found != holes_.end()) find_row(found->second, room, room, usable, best);
  }
  if (best.first != nullptr) fuse(best, holes_for(life));
  return best.first != nullptr;
}

std::vector<StreamLife::Mark> SharedRange::marks_to_join(const StreamLife& life, std::size_t room) {
  std::vector<StreamLife::Mark> marks;  // before the lock, since an event goes back under another
  const std::lock_guard lock(lock_);
  const Holes* const own = find_holes(&life);
  const auto usable = [&](const heap::Block& block) {
    return is_hole(block) &&
           (is_for(block, own) || holes_of(block)->life->has_marked(stamp_of(block)));
  };
  HoleRow best;
  for (const auto& [serial, holes] : holes_) find_row(holes, room, room, usable, best);
  for (const heap::Block* hole = best.first; best.size != 0; hole = hole->above) {
    best.size -= hole->size;
    if (!is_for(*hole, own))
      marks.emplace_back() = holes_of(*hole)->life->mark_after(stamp_of(*hole));
  }
  return marks;
}

std::vector<LifePtr> SharedRange::lives(std::size_t most) {
  std::vector<LifePtr> lives;
  const std::lock_guard lock(lock_);
  const std::size_t count = std::min(most, holes_.size());
  lives.reserve(count);
  auto next = holes_.begin();
  while (lives.size() < (count == holes_.size() ? count : count / 2))
    lives.push_back(next++->second.life);
  for (next = holes_.lower_bound(next_life_); lives.size() < count;) {
    if (next == holes_.end()) next = holes_.begin();
    next_life_ = next->first + 1;
    lives.push_back(next++->second.life);
  }
  return lives;
}

// The caller keeps the life, which would otherwise end under the lock.
bool SharedRange::sweep(const StreamLife& life) noexcept {
  const std::lock_guard lock(lock_);
  Holes* const holes = find_holes(&life);
  if (holes == nullptr) return false;
  holes->unheeded = holes->repeats = 0;
  holes->take_if([&](heap::Block& hole) { return life.has_completed(stamp_of(hole)); },
                 [&](heap::Block& hole) {
                   holes->bytes -= hole.size;
                   heap_.free(hole);
                 });
  return holes->empty() && holes_.erase(life.serial()) != 0;
}

// Growing.

heap::Range SharedRange::tail(const StreamLife* life, std::uintptr_t end) const noexcept {
  const std::lock_guard lock(lock_);
  const std::size_t size = row_around(heap_.last_below(end), usable_by(find_holes(life))).size;
  return {end - size, size};
}

heap::Range SharedRange::largest_for(const StreamLife* life) const noexcept {
  const std::lock_guard lock(lock_);
  const Holes* const own = find_holes(life);
  const heap::Block* largest = own != nullptr ? own->among_largest() : nullptr;
  const heap::Block* const idle = heap_.among_largest();
  if (idle != nullptr && (largest == nullptr || idle->size > largest->size)) largest = idle;
  return largest != nullptr ? heap::Range{largest->address, largest->size} : heap::Range();
}

bool SharedRange::has_had_frees() noexcept {
  const std::lock_guard lock(lock_);
  return std::exchange(has_had_frees_, false);
}

// Resizing.

heap::Range SharedRange::room_above(const PoolBlock& block, const StreamLife& life) const noexcept {
  const std::lock_guard lock(lock_);
  const Holes* const own = find_holes(&life);
  heap::Range room{block.end(), 0, heap_.region_of(block)};
  for (const heap::Block* next = block.above; is_for(*next, own); next = next->above)
    room.size += next->size;
  return room;
}

bool SharedRange::try_resize(PoolBlock& block, const LifePtr& life, const Request& request) {
  const std::lock_guard lock(lock_);
  Holes* rest_of = holes_for(life);
  heap_.prepare_cuts();
  std::size_t room = block.size;
  for (const heap::Block* next = block.above; room < request.size; next = next->above) {
    if (!is_for(*next, rest_of)) return false;
    room += next->size;
  }
  Stamp rest_stamp = request.size < block.size ? life->note_free() : no_work;
  while (block.size < request.size) {
    rest_of = holes_of(*block.above);
    rest_stamp = remove(*block.above);
    block.ready_stamp = std::max(block.ready_stamp, rest_stamp);
    heap_.fuse(block, *block.above);
  }
  if (block.size > request.size) insert(heap_.cut(block, request.size), rest_of, rest_stamp);
  block.bytes = request.bytes;
  return true;
}

PoolBlock& SharedRange::succeed(PoolBlock& old, const Request& request, heap::Bundle&& taken,
                                Stamp ready) noexcept {
  auto& block = static_cast<PoolBlock&>(heap_.add_first(taken));
  begin_record(block, request, *old.arena, *this);
  block.ready_stamp = ready;
  block.home = std::exchange(old.home, nullptr);
  block.uses.store(old.uses.exchange(nullptr));
  set_label(block.label, old.label);
  old.end_views();
  return block;
}

// Figures.

SharedRange::Pending SharedRange::pending() const noexcept {
  Pending pending;
  const std::lock_guard lock(lock_);
  for (const auto& entry : holes_) {
    const StreamLife& life = *entry.second.life;
    entry.second.for_each(block_unit, [&](const heap::Block& hole) {
      (life.has_marked(stamp_of(hole)) ? pending.marked : pending.unmarked) += hole.size;
      return true;
    });
  }
  return pending;
}

Stamp SharedRange::last_free_of(const StreamLife& life) const noexcept {
  Stamp last = no_work;
  const std::lock_guard lock(lock_);
  if (const Holes* const holes = find_holes(&life)) {
    holes->for_each(block_unit, [&](const heap::Block& hole) {
      last = std::max(last, stamp_of(hole));
      return true;
    });
  }
  return last;
}

std::size_t SharedRange::idle_bytes() const noexcept {
  const std::lock_guard lock(lock_);
  return heap_.free_bytes();
}

std::size_t SharedRange::free_bytes() const noexcept {
  const std::lock_guard lock(lock_);
  std::size_t bytes = heap_.free_bytes();
  for (const auto& [serial, holes] : holes_) bytes += holes.bytes;
  return bytes;
}

std::size_t SharedRange::size() const noexcept {
  const std::lock_guard lock(lock_);
  return heap_.size();
}

std::size_t SharedRange::largest() const noexcept {
  const std::lock_guard lock(lock_);
  std::size_t size = heap_.largest_free();
  for (const auto& [serial, holes] : holes_) {
    if (!holes.empty()) size = std::max(size, holes.largest()->size);
  }
  return size;
}

std::size_t SharedRange::private_bytes() const noexcept {
  const std::lock_guard lock(lock_);
  return private_share();
}

void SharedRange::report(SnapshotBuilder& snapshot) const {
  const std::lock_guard lock(lock_);
  heap_.for_each_block([&](const heap::Block& node) {
    const auto& block = static_cast<const PoolBlock&>(node);
    if (!is_hole(block)) {
      if (block.bytes != 0) block.arena->report_block(block, snapshot);
    } else if (heap_.is_free(block) || holes_of(block)->life->has_completed(stamp_of(block))) {
      snapshot.add_free(block.address, block.size, Snapshot::State::idle);
    }
  });
}

void SharedRange::validate() const noexcept {
  const std::lock_guard lock(lock_);
  heap_.validate();
  heap_.for_each_block([&](const heap::Block& block) {
    GPUBUF_VERIFY((block.address | block.size) % block_unit == 0 &&
                  pages_.covers(block.address, block.size));
    GPUBUF_VERIFY(!is_hole(block) || block.above->lists != block.lists);
  });
  for (const auto& entry : holes_) {
    const Holes& holes = entry.second;
    std::size_t bytes = 0;
    static_cast<void>(holes.validate());
    holes.for_each(block_unit, [&](const heap::Block& hole) {
      GPUBUF_VERIFY(stamp_of(hole) <= holes.life->now());
      bytes += hole.size;
      return true;
    });
    GPUBUF_VERIFY(bytes == holes.bytes && holes.life->serial() == entry.first);
  }
}

}  // namespace gpubuf::detail

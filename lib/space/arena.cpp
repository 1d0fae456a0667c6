#include "space/arena.hpp"

#include "observe/snapshot_builder.hpp"
#include "space/shared_range.hpp"

namespace gpubuf::detail {

PoolBlock& Arena::hand_over(PoolBlock& block, SharedRange& range) {
  GPUBUF_ASSERT(block.owner == this && block.bytes != 0);
  heap::Bundle space;
  const std::lock_guard lock(lock_);
  heap_.extract(block, space);
  return range.add_ended(std::move(space));
}

bool Arena::try_resize(PoolBlock& block, StreamLife& life, const Request& request) {
  const std::lock_guard lock(lock_);
  const bool shrinks = request.size < block.size;
  if (life_.get() != &life || !heap_.try_resize(block, request.size)) return false;
  if (shrinks) freed_at_ = life.note_free();
  block.ready_stamp = freed_at_;
  block.bytes = request.bytes;
  return true;
}

void Arena::count_record(std::size_t bytes) noexcept {
  const std::lock_guard lock(lock_);
  ++records_;
  count(0, bytes);
}

void Arena::count_change(std::size_t old_bytes, std::size_t bytes) noexcept {
  const std::lock_guard lock(lock_);
  count(old_bytes, bytes);
}

void Arena::forget_record(std::size_t bytes) noexcept {
  const std::lock_guard lock(lock_);
  live_bytes_.store(live_bytes() - bytes, std::memory_order_relaxed);
  --allocations_;
}

bool Arena::try_end_record(std::size_t bytes) noexcept {
  const std::lock_guard lock(lock_);
  if (holds_pool_ || watches_frees_) return false;
  count(bytes, 0);
  --records_;
  return true;
}

bool Arena::end_record() noexcept {
  const std::lock_guard lock(lock_);
  GPUBUF_ASSERT(records_ != 0);
  if (--records_ != 0 || !std::exchange(holds_pool_, false)) return false;
  update_attention();
  return true;
}

bool Arena::has_last_record() const noexcept {
  const std::lock_guard lock(lock_);
  return holds_pool_ && records_ == 1;
}

LifePtr Arena::life() const noexcept {
  const std::lock_guard lock(lock_);
  return life_;
}

void Arena::pass_to(const LifePtr& life, SharedRange& range) {
  LifePtr previous;  // goes after the lock: it may own events
  const std::lock_guard lock(lock_);
  if (life_ == life) return;
  spill_holes(range, 0);
  previous = std::exchange(life_, life);
  serial_.store(life->serial(), std::memory_order_relaxed);
  freed_at_ = no_work;
}

bool Arena::refill(const StreamLife* life, SharedRange& range, const Request& wanted,
                   Search search) {
  const std::size_t room = round_up(wanted.room(), block_unit);
  heap::Bundle share;
  const std::lock_guard lock(lock_);
  // Under a bound on idle memory, many small shares would alone keep the pool over it.
  const std::size_t least = watches_frees_ ? 0 : tuning::smallest_share;
  const std::size_t most = std::max(room, std::clamp(heap_.size(), least, tuning::largest_share));
  if (life_.get() != life || !range.take_share(life, room, most, share, freed_at_, search))
    return false;
  heap_.add(std::move(share));
  allow_surplus(range);
  return true;
}

void Arena::allow_surplus(SharedRange& range) noexcept {
  surplus_from_ = heap_.free_bytes() + std::max(range.private_bytes(), tuning::largest_share);
  if (heap_.size() > tuning::largest_empty_arena)
    surplus_from_ = std::min(surplus_from_, heap_.size());
  update_attention();
}

bool Arena::spill_holes(SharedRange& range, std::size_t smallest) {
  heap_.merge_delayed();
  heap::Bundle space;
  const auto undo = on_throw([&] { heap_.add(std::move(space)); });
  while (heap_.among_largest() != nullptr && heap_.among_largest()->size >= smallest)
    heap_.extract(*heap_.among_largest(), space);
  return range.add(std::move(space), life_, freed_at_);
}

bool Arena::spill(SharedRange& range, Spill what) {
  const std::lock_guard lock(lock_);
  if (what == Spill::surplus && heap_.free_bytes() < surplus_from_) return false;
  if (what == Spill::resting && life_ && !life_->has_marked(freed_at_)) return false;
  // The holes between its blocks are of more use to its own stream than to any other.
  const bool is_all = what == Spill::all || heap_.free_bytes() == heap_.size();
  const bool wants_mark = spill_holes(range, is_all ? 0 : tuning::smallest_large_block / 4);
  allow_surplus(range);
  return wants_mark;
}

bool Arena::mark_listed() noexcept {
  const std::lock_guard lock(lock_);
  if (std::exchange(is_listed_, true)) return false;
  update_attention();
  return true;
}

bool Arena::mark_unlisted() noexcept {
  const std::lock_guard lock(lock_);
  if (heap_.free_bytes() != 0) return false;
  is_listed_ = false;
  update_attention();
  return true;
}

Arena::Counts Arena::counts() const noexcept {
  const std::lock_guard lock(lock_);
  return {heap_.size(), heap_.free_bytes(), allocations_, frees_};
}

std::size_t Arena::largest_free() noexcept {
  const std::lock_guard lock(lock_);
  heap_.merge_delayed();
  return heap_.largest_free();
}

void Arena::report_block(const PoolBlock& block, SnapshotBuilder& snapshot) const {
  const std::uintptr_t stream = life_ ? to_address(life_->handle()) : 0;
  snapshot.add_block({block.address, block.size, block.bytes, stream, block.label});
}

void Arena::report(SnapshotBuilder& snapshot) {
  const bool is_idle = !life_ || life_->has_completed(freed_at_);
  heap_.merge_delayed();
  heap_.for_each_block([&](const heap::Block& block) {
    if (!heap_.is_free(block)) {
      report_block(static_cast<const PoolBlock&>(block), snapshot);
    } else if (is_idle) {
      snapshot.add_free(block.address, block.size, Snapshot::State::idle);
    }
  });
}

void Arena::validate(const PageTable& pages) const noexcept {
  const std::lock_guard lock(lock_);
  heap_.validate();
  heap_.for_each_block([&](const heap::Block& block) {
    GPUBUF_VERIFY((block.address | block.size) % block_unit == 0 &&
                  pages.covers(block.address, block.size));
  });
  GPUBUF_VERIFY(heap_.size() == heap_.free_bytes() || allocations_ != frees_);
  GPUBUF_VERIFY(life_ ? freed_at_ <= life_->now() : freed_at_ == no_work);
}

}  // namespace gpubuf::detail

#include "pool/arena.hpp"

#include <algorithm>

#include "observe/snapshot_builder.hpp"

namespace gpubuf::detail {
namespace {

using namespace std::chrono_literals;

// An arena's share doubles from the first to the second, so that a thousand streams with one small
// block each share a few pages.
constexpr std::size_t smallest_share = 8 * kib;
constexpr std::size_t largest_share = 8 * mib;

// Taking holes from four churning streams cut up their addresses, and reserved 2.1x the live bytes.
// A stream counts as one of those after this many frees, with this share of its arena live.
constexpr std::uint64_t steady_operations = 16;
constexpr std::size_t steady_size_per_live_byte = 4;
// So does one that is still filling its arena: without its free end, it could not grow in place.
constexpr std::size_t filling_size_per_free_byte = 16;
constexpr auto dormant_after = 20ms;

// Bounds how long the lock is held to look for whole pages.
constexpr std::size_t most_holes_without_page = 32;

}  // namespace

void Arena::extract_block(PoolBlock& block, heap::Bundle& into) {
  GPUBUF_ASSERT(block.arena == this && block.bytes != 0);
  const std::lock_guard lock(lock_);
  const std::size_t bytes = block.bytes;
  block.owner->extract(block, into);
  count_free(bytes);
}

void Arena::lend_block(PoolBlock& block, heap::Bundle& into) {
  const std::lock_guard lock(lock_);
  const std::size_t bytes = block.bytes;
  block.owner->extract(block, into);
  live_bytes_.store(live_bytes() - bytes, std::memory_order_relaxed);
  --allocations_;
}

void Arena::count_held(std::size_t old_bytes, std::size_t bytes) noexcept {
  const std::lock_guard lock(lock_);
  const bool is_new = old_bytes == 0 && bytes != 0;
  const bool has_ended = old_bytes != 0 && bytes == 0;
  allocations_ += is_new;
  frees_ += has_ended;
  held_blocks_ = held_blocks_ + is_new - has_ended;
  held_bytes_ = held_bytes_ + bytes - old_bytes;
  live_bytes_.store(live_bytes() + bytes - old_bytes, std::memory_order_relaxed);
}

bool Arena::try_resize(PoolBlock& block, StreamLife& life, const Request& request,
                       heap::Bundle&& more) {
  const std::lock_guard lock(lock_);
  block.owner->add(std::move(more));
  const bool shrinks = request.size < block.size;
  if (life_.get() != &life || !block.owner->try_resize(block, request.size)) return false;
  if (shrinks) freed_at_ = life.note_free();
  block.ready_stamp = freed_at_;
  live_bytes_.store(live_bytes() - block.bytes + request.bytes, std::memory_order_relaxed);
  block.bytes = request.bytes;
  return true;
}

heap::Range Arena::room_above(const PoolBlock& block) noexcept {
  const std::lock_guard lock(lock_);
  return block.owner->room_above(block);
}

bool Arena::end_record() noexcept {
  const std::lock_guard lock(lock_);
  GPUBUF_ASSERT(records_ != 0);
  if (--records_ != 0 || !std::exchange(holds_pool_, false)) return false;
  update_attention();
  return true;
}

LifePtr Arena::life() const noexcept {
  const std::lock_guard lock(lock_);
  return life_;
}

bool Arena::try_pass_to(const LifePtr& life) noexcept {
  LifePtr previous;  // goes after the lock: it may own an event
  const std::lock_guard lock(lock_);
  if (life_ == life) return true;
  if (free_bytes() != 0) return false;
  previous = std::exchange(life_, life);
  freed_at_ = no_work;
  frees_before_life_ = frees_;
  has_given_ = false;
  return true;
}

void Arena::add(FreeSpace&& space, const Request& wanted) noexcept {
  if (space.ranges.empty()) return;
  const std::lock_guard lock(lock_);
  GPUBUF_ASSERT(space.freed_at == no_work || (life_ && space.freed_at <= life_->now()));
  freed_at_ = std::max(freed_at_, space.freed_at);
  // Small blocks take large ranges a share at a time, through rebalance.
  heaps_[wanted.is_large() || space.ranges.bytes() > largest_share].add(std::move(space.ranges));
}

std::size_t Arena::share(const Request& wanted) const noexcept {
  const std::lock_guard lock(lock_);
  // Under a bound on idle memory, many small shares would alone keep the pool over it.
  const std::size_t least = watches_frees_ ? 0 : smallest_share;
  return std::max(wanted.room(),
                  std::clamp(heaps_[wanted.is_large()].size(), least, largest_share));
}

bool Arena::rebalance(const Request& wanted) {
  const std::size_t most = std::max(share(wanted), smallest_large_block);
  const std::lock_guard lock(lock_);
  heap::Heap& from = heaps_[!wanted.is_large()];
  from.merge_delayed();
  bool moved = false;
  while (heap::Block* const block =
             wanted.is_large() ? from.among_largest() : from.find(wanted.room())) {
    if (wanted.is_large() && block->size < smallest_large_block && from.free_bytes() != from.size())
      break;
    heap::Bundle part;
    from.extract(
        *block, block->address,
        wanted.is_large() ? block->size : std::min(block->size, std::max(most, wanted.room())),
        part);
    heaps_[wanted.is_large()].add(std::move(part));
    moved = true;
    if (!wanted.is_large()) break;
  }
  return moved;
}

bool Arena::begin_extracting(const StreamLife* life, Stamp tick, FreeSpace& into) noexcept {
  if (life_.get() != life || freed_at_ >= tick || free_bytes() == 0) return false;
  for (heap::Heap& heap : heaps_) heap.merge_delayed();
  into.freed_at = std::max(into.freed_at, freed_at_);
  has_given_ = true;
  return true;
}

void Arena::extract_all(const StreamLife* life, Stamp tick, FreeSpace& into) {
  const std::lock_guard lock(lock_);
  if (!begin_extracting(life, tick, into)) return;
  for (heap::Heap& heap : heaps_) {
    while (heap::Block* const block = heap.among_largest()) heap.extract(*block, into.ranges);
  }
}

void Arena::extract_fit(const StreamLife* life, Stamp tick, std::size_t room, FreeSpace& into) {
  const std::lock_guard lock(lock_);
  if (!begin_extracting(life, tick, into)) return;
  // The upper end, so that the rest of the hole stays beside its stream's other blocks.
  if (heap::Block* const block = heaps_[1].find(room)) {
    heaps_[1].extract(*block, block->end() - room, room, into.ranges);
  }
}

void Arena::extract_pages(const StreamLife* life, const PageTable& pages, std::size_t bytes,
                          std::uintptr_t spared, FreeSpace& into) {
  const std::lock_guard lock(lock_);
  if (!begin_extracting(life, SIZE_MAX, into)) return;
  pages.extract_pages(heaps_[1], into.ranges.bytes() + bytes, most_holes_without_page, spared,
                      into.ranges);
}

bool Arena::is_in_steady_use() noexcept {
  const auto now = std::chrono::steady_clock::now();
  const std::lock_guard lock(lock_);
  if (std::exchange(allocations_seen_, allocations_) != allocations_) seen_at_ = now;
  const std::size_t size = heaps_[0].size() + heaps_[1].size();
  if (!life_ || now - seen_at_ >= dormant_after) return false;
  const bool is_filling = allocations_ - frees_before_life_ >= steady_operations &&
                          free_bytes() * filling_size_per_free_byte <= size;
  return is_filling || (frees_ - frees_before_life_ >= steady_operations &&
                        (size - free_bytes()) * steady_size_per_live_byte >= size);
}

bool Arena::has_given() const noexcept {
  const std::lock_guard lock(lock_);
  return has_given_;
}

std::array<heap::Range, 2> Arena::tails() noexcept {
  const std::lock_guard lock(lock_);
  heap::Heap& heap = heaps_[1];
  heap.merge_delayed();
  const std::size_t at_end = heap.free_below(growth_end_);
  const heap::Block* const largest = heap.among_largest();
  return {heap::Range{growth_end_ - at_end, at_end},
          largest != nullptr ? heap::Range{largest->address, largest->size} : heap::Range{}};
}

void Arena::note_growth(std::uintptr_t end) noexcept {
  const std::lock_guard lock(lock_);
  growth_end_ = end;
}

bool Arena::mark_listed() noexcept {
  const std::lock_guard lock(lock_);
  if (std::exchange(is_listed_, true)) return false;
  update_attention();
  return true;
}

bool Arena::mark_unlisted() noexcept {
  const std::lock_guard lock(lock_);
  if (free_bytes() != 0) return false;
  is_listed_ = false;
  update_attention();
  return true;
}

Arena::Counts Arena::counts() const noexcept {
  const std::lock_guard lock(lock_);
  return {heaps_[0].size() + heaps_[1].size(), free_bytes(), allocations_, frees_};
}

std::size_t Arena::largest_free() noexcept {
  const std::lock_guard lock(lock_);
  for (heap::Heap& heap : heaps_) heap.merge_delayed();
  return std::max(heaps_[0].largest_free(), heaps_[1].largest_free());
}

void Arena::report(SnapshotBuilder& snapshot) {
  const bool is_idle = !life_ || life_->has_completed(freed_at_);
  const std::uintptr_t stream = life_ ? to_address(life_->handle()) : 0;
  for (heap::Heap& heap : heaps_) {
    heap.merge_delayed();
    heap.for_each_block([&](const heap::Block& node) {
      const auto& block = static_cast<const PoolBlock&>(node);
      if (!block.free) {
        snapshot.add_block({block.address, block.size, block.bytes, stream, block.label});
      } else if (is_idle) {
        snapshot.add_free(block.address, block.size, Snapshot::State::idle);
      }
    });
  }
}

void Arena::validate(const PageTable& pages) const noexcept {
  const std::lock_guard lock(lock_);
  std::size_t taken = 0;
  for (const heap::Heap& heap : heaps_) {
    heap.validate();
    heap.for_each_block([&](const heap::Block& block) {
      GPUBUF_VERIFY((block.address | block.size) % block_unit == 0 &&
                    pages.covers(block.address, block.size));
    });
    taken += heap.size() - heap.free_bytes();
  }
  const std::size_t blocks = allocations_ - frees_ - held_blocks_;
  GPUBUF_VERIFY(live_bytes() - held_bytes_ <= taken && (taken == 0) == (blocks == 0));
  GPUBUF_VERIFY(blocks <= records_);
  GPUBUF_VERIFY(life_ ? freed_at_ <= life_->now() : freed_at_ == no_work);
}

}  // namespace gpubuf::detail

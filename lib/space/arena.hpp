// One stream's share of a device pool: its small blocks, and the count of all its blocks.
#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "base/spin.hpp"
#include "heap/heap.hpp"
#include "order/stream_life.hpp"
#include "pages/page_table.hpp"
#include "space/request.hpp"

namespace gpubuf::detail {

class SharedRange;
class SnapshotBuilder;

/// All of its free space is ready in its stream's order, so the stream can take it with no CUDA
/// call. One arena of each pool has no stream: its free space is idle. Thread-safe.
///
/// A *record* is a block, or an empty buffer's node, that points here. While there is one, the
/// arena and its pool live.
class alignas(128) Arena : public BlockOwner {
public:
  /// `pool` is only handed back. `watches_frees` makes every free need attention.
  Arena(DevicePoolState* pool, bool watches_frees)
      : BlockOwner{Kind::arena}, pool_(pool), watches_frees_(watches_frees), heap_(pool_blocks()) {}

  [[nodiscard]] DevicePoolState& pool() const noexcept { return *pool_; }

  // Small blocks.

  /// Null if nothing fits, or the arena is not `life`'s.
  [[nodiscard]] PoolBlock* take(const StreamLife* life, const Request& request, Search search);

  enum class Freed {
    done,             ///< the arena may be gone by now
    needs_attention,  ///< the record is still counted, until end_record
    other_stream,     ///< nothing was done
  };
  /// In the order of a stream; null is for a block that is idle.
  [[nodiscard]] Freed give_back(PoolBlock& block, StreamLife* order) noexcept;
  /// Makes a block's space an ended block of the range. It is still counted.
  [[nodiscard]] PoolBlock& hand_over(PoolBlock& block, SharedRange& range);
  /// Where it lies, in the order of `life`. False if there is no room.
  [[nodiscard]] bool try_resize(PoolBlock& block, StreamLife& life, const Request& request);

  // Counting blocks that lie elsewhere. 0 bytes is no block.

  void count_record(std::size_t bytes) noexcept;
  void count_change(std::size_t old_bytes, std::size_t bytes) noexcept;
  /// Undoes the count of a block that never was one. Its record is left to end_record.
  void forget_record(std::size_t bytes) noexcept;
  /// A free and end_record at once, unless the free needs attention.
  [[nodiscard]] bool try_end_record(std::size_t bytes) noexcept;

  // The pool's life.

  /// True if that was the last, and the caller must release the arena's hold on the pool.
  [[nodiscard]] bool end_record() noexcept;
  /// Calls `retain` if the arena has records and no hold on the pool yet.
  template <std::invocable Retain>
  void hold_pool(Retain retain) noexcept {
    const std::lock_guard lock(lock_);
    if (records_ == 0 || std::exchange(holds_pool_, true)) return;
    retain();
    update_attention();
  }
  [[nodiscard]] bool has_last_record() const noexcept;

  // Free space. It passes to and from the range under the lock, so it is never nowhere.

  [[nodiscard]] LifePtr life() const noexcept;
  [[nodiscard]] bool is_of(const StreamLife& life) const noexcept {
    return serial_.load(std::memory_order_relaxed) == life.serial();
  }
  /// Passes the arena to the stream that now has its handle. Its free space stays the old life's.
  void pass_to(const LifePtr& life, SharedRange& range);
  /// Takes a share that has room for `wanted`: a stream that holds little gets little. False if the
  /// range has none.
  [[nodiscard]] bool refill(const StreamLife* life, SharedRange& range, const Request& wanted,
                            Search search);

  enum class Spill {
    usable,   ///< the large holes, or all if it has no block
    surplus,  ///< the same, if there is more free space than a stream may keep to itself
    resting,  ///< the same, if its stream has freed nothing since a mark
    all,
  };
  /// Gives free space to the range. True if the stream should now be given a mark.
  bool spill(SharedRange& range, Spill what);

  /// The list of arenas with free space is ArenaSet's; the flag is here, since a free tests it.
  /// Each returns whether that changed it. An arena with free space stays listed.
  [[nodiscard]] bool mark_listed() noexcept;
  [[nodiscard]] bool mark_unlisted() noexcept;

  /// Whether a job will give back the idle memory that its frees have caused. It is the Shrinker's.
  std::atomic<bool> is_shedding{false};

  // Figures.

  struct Counts {
    std::size_t size = 0;
    std::size_t free_bytes = 0;
    std::uint64_t allocations = 0;
    std::uint64_t frees = 0;
  };
  [[nodiscard]] Counts counts() const noexcept;
  [[nodiscard]] std::size_t largest_free() noexcept;
  [[nodiscard]] std::size_t live_bytes() const noexcept {
    return live_bytes_.load(std::memory_order_relaxed);
  }
  /// Whether the pool should look at its total of live bytes, after an allocation.
  [[nodiscard]] bool passed_level() const noexcept {
    return live_bytes() > level_.load(std::memory_order_relaxed);
  }
  void set_level(std::size_t bytes) noexcept { level_.store(bytes, std::memory_order_relaxed); }

  /// Between these two nothing changes. Several arenas are stopped under ArenaSet's lock only.
  void stop() noexcept {
    lock_.lock();
    note_unlocked(LockRank::arena);
  }
  void resume() noexcept {
    note_locking(LockRank::arena);
    lock_.unlock();
  }
  // These two only while it is stopped.
  void report(SnapshotBuilder& snapshot);
  void report_block(const PoolBlock& block, SnapshotBuilder& snapshot) const;

  /// Aborts unless every invariant holds.
  void validate(const PageTable& pages) const noexcept;

private:
  // These need lock_.
  void count(std::size_t old_bytes, std::size_t bytes) noexcept {
    GPUBUF_ASSERT(old_bytes <= live_bytes());
    live_bytes_.store(live_bytes() - old_bytes + bytes, std::memory_order_relaxed);
    allocations_ += old_bytes == 0 && bytes != 0;
    frees_ += old_bytes != 0 && bytes == 0;
  }
  void update_attention() noexcept {
    attention_from_ = !is_listed_ || holds_pool_ || watches_frees_ ? 0 : surplus_from_;
  }
  bool spill_holes(SharedRange& range, std::size_t smallest);
  void allow_surplus(SharedRange& range) noexcept;

  // What a warm call touches comes first.
  DevicePoolState* const pool_;
  mutable SpinLock<LockRank::arena> lock_;  // guards all below
  bool is_listed_ = false;
  bool holds_pool_ = false;
  const bool watches_frees_;
  std::size_t attention_from_ = 0;          // a free that leaves this many free bytes needs it
  std::atomic<std::size_t> live_bytes_{0};  // read without the lock
  std::atomic<std::size_t> level_{0};       // written without it
  std::size_t records_ = 0;
  Stamp freed_at_ = no_work;  // one for all its free space: too high a stamp only delays reuse
  std::uint64_t allocations_ = 0;
  std::uint64_t frees_ = 0;
  LifePtr life_;
  std::atomic<std::uint64_t> serial_{0};  // that of life_; read without the lock
  heap::Heap heap_;
  std::size_t surplus_from_ = tuning::least_private_bytes;
};

inline PoolBlock* Arena::take(const StreamLife* life, const Request& request, Search search) {
  const std::lock_guard lock(lock_);
  if (life_.get() != life) return nullptr;
  auto* const block = static_cast<PoolBlock*>(
      request.size == 0 ? &heap_.placeholder()
                        : heap_.allocate(request.size, request.alignment, search));
  if (block == nullptr) return nullptr;
  begin_record(*block, request, *this, *this);
  block->ready_stamp = freed_at_;
  ++records_;
  count(0, request.bytes);
  return block;
}

inline Arena::Freed Arena::give_back(PoolBlock& block, StreamLife* order) noexcept {
  GPUBUF_ASSERT(block.owner == this && block.uses.load() == nullptr);
  const std::lock_guard lock(lock_);
  if (order != nullptr) {
    if (life_.get() != order) return Freed::other_stream;
    freed_at_ = order->note_free();
  }
  count(block.bytes, 0);
  if (block.bytes == 0) {
    heap_.drop(block);
  } else {
    heap_.free_lazily(block);
  }
  if (heap_.free_bytes() >= attention_from_) [[unlikely]] {
    return Freed::needs_attention;
  }
  --records_;
  return Freed::done;
}

}  // namespace gpubuf::detail

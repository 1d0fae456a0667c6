// One stream's share of a device pool.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "base/spin_lock.hpp"
#include "heap/heap.hpp"
#include "observe/labels.hpp"
#include "order/stream_life.hpp"
#include "pages/page_table.hpp"
#include "pool/request.hpp"

namespace gpubuf::detail {

class SnapshotBuilder;

/// Free space, and the stamp at which its stream's work on it was all queued.
struct FreeSpace {
  heap::Bundle ranges;
  Stamp freed_at = no_work;

  void merge(FreeSpace&& other) noexcept {
    if (!other.ranges.empty()) freed_at = std::max(freed_at, other.freed_at);
    ranges.merge(std::move(other.ranges));
  }
};

/// All of its free space is ready in its stream's order, so the stream can take it with no CUDA
/// call. The arena for graphs has no stream: its free space is idle. Thread-safe.
///
/// A *record* is a block, or an empty buffer's node, that points here. While there is one, the
/// arena and its pool live.
class alignas(128) Arena {
public:
  /// `pool` is only handed back. `watches_frees` makes every free need attention.
  Arena(DevicePoolState* pool, bool watches_frees)
      : pool_(pool),
        watches_frees_(watches_frees),
        heaps_{heap::Heap(pool_blocks()), heap::Heap(pool_blocks())} {}

  [[nodiscard]] DevicePoolState& pool() const noexcept { return *pool_; }

  // Blocks.

  /// Null if nothing fits, or the arena is not `life`'s.
  [[nodiscard]] PoolBlock* take(const StreamLife* life, const Request& request,
                                heap::Heap::Search search);
  /// Whether the pool should look at its total of live bytes, after a take.
  [[nodiscard]] bool passed_mark() const noexcept {
    return live_bytes() > mark_.load(std::memory_order_relaxed);
  }

  enum class Freed {
    done,             ///< the arena may be gone by now
    needs_attention,  ///< the record is still counted, until end_record
    other_stream,     ///< nothing was done
  };
  /// In the order of a stream; null is for a block that is idle.
  [[nodiscard]] Freed give_back(PoolBlock& block, StreamLife* order) noexcept;
  /// Frees a block and takes its space away. The record is still counted, until end_record.
  void extract_block(PoolBlock& block, heap::Bundle& into);
  /// Takes away the space of a block that was just taken, as if it never had been.
  void lend_block(PoolBlock& block, heap::Bundle& into);
  /// Counts a block of the pool's that lies in no heap. 0 bytes is no block.
  void count_held(std::size_t old_bytes, std::size_t bytes) noexcept;

  /// Resizes a block where it lies, in the order of `life`, after adding `more` to its heap. False
  /// if the arena is not that stream's, or there is no room.
  [[nodiscard]] bool try_resize(PoolBlock& block, StreamLife& life, const Request& request,
                                heap::Bundle&& more);
  [[nodiscard]] heap::Range room_above(const PoolBlock& block) noexcept;
  /// Puts a new block in the place of one whose pages have moved. `taken` is its range, and `freed`
  /// is free in the order of `life`. `commit` is called at the instant of the change.
  template <std::invocable Commit>
  PoolBlock& replace(PoolBlock& old, StreamLife& life, const Request& request, heap::Bundle&& taken,
                     heap::Bundle&& freed, Commit commit);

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

  // Free space.

  [[nodiscard]] LifePtr life() const noexcept;
  /// Passes the arena to the stream that now has its handle. False while it has free space.
  [[nodiscard]] bool try_pass_to(const LifePtr& life) noexcept;

  /// The stream must be ordered after `space`, whose stamp is of this stream's clock.
  void add(FreeSpace&& space, const Request& wanted) noexcept;
  /// Lets small and large blocks use each other's free space. True if `wanted` may now fit.
  [[nodiscard]] bool rebalance(const Request& wanted);
  /// How much to take from the pool at a time: a stream that holds little gets little.
  [[nodiscard]] std::size_t share(const Request& wanted) const noexcept;

  /// These take free space away, if the arena is `life`'s and it was all freed before `tick`.
  void extract_all(const StreamLife* life, Stamp tick, FreeSpace& into);
  void extract_fit(const StreamLife* life, Stamp tick, std::size_t room, FreeSpace& into);
  void extract_pages(const StreamLife* life, const PageTable& pages, std::size_t bytes,
                     std::uintptr_t spared, FreeSpace& into);

  /// Whether its stream is filling it or reusing its holes. Taking its free space would only make
  /// it ask again.
  [[nodiscard]] bool is_in_steady_use() noexcept;
  /// Whether it has lost free space to others in this life.
  [[nodiscard]] bool has_given() const noexcept;

  /// The places where new pages could merge with free space: after the latest ones, and after the
  /// largest free block. Each has the free bytes below it, and ends there.
  [[nodiscard]] std::array<heap::Range, 2> tails() noexcept;
  void note_growth(std::uintptr_t end) noexcept;

  /// The list of arenas with free space is ArenaSet's; the flag is here, since a free tests it.
  /// Each returns whether that changed it. An arena with free space stays listed.
  [[nodiscard]] bool mark_listed() noexcept;
  [[nodiscard]] bool mark_unlisted() noexcept;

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
  void set_mark(std::size_t bytes) noexcept { mark_.store(bytes, std::memory_order_relaxed); }

  /// Between these two nothing changes. Several arenas are stopped under ArenaSet's lock only.
  void stop() noexcept {
    lock_.lock();
    note_unlocked(LockRank::arena);
  }
  void resume() noexcept {
    note_locking(LockRank::arena);
    lock_.unlock();
  }
  /// Only while it is stopped.
  void report(SnapshotBuilder& snapshot);

  /// Aborts unless every invariant holds.
  void validate(const PageTable& pages) const noexcept;

private:
  // The nodes of this many blocks fill a core's own cache. A large block is wanted back at once.
  static constexpr std::size_t many_blocks = 4096;

  // These need lock_.
  void count_free(std::size_t bytes) noexcept {
    GPUBUF_ASSERT(records_ != 0 && bytes <= live_bytes());
    live_bytes_.store(live_bytes() - bytes, std::memory_order_relaxed);
    frees_ += bytes != 0;
  }
  void update_attention() noexcept {
    needs_attention_ = !is_listed_ || holds_pool_ || watches_frees_;
  }
  [[nodiscard]] std::size_t free_bytes() const noexcept {
    return heaps_[0].free_bytes() + heaps_[1].free_bytes();
  }
  [[nodiscard]] bool begin_extracting(const StreamLife* life, Stamp tick, FreeSpace& into) noexcept;

  // What a warm call touches comes first.
  DevicePoolState* const pool_;
  mutable SpinLock<LockRank::arena> lock_;  // guards all below
  bool needs_attention_ = true;
  bool is_listed_ = false;
  bool holds_pool_ = false;
  const bool watches_frees_;
  bool has_given_ = false;
  std::atomic<std::size_t> live_bytes_{0};  // read without the lock
  std::atomic<std::size_t> mark_{0};        // written without it
  std::size_t records_ = 0;
  Stamp freed_at_ = no_work;
  std::uint64_t allocations_ = 0;
  std::uint64_t frees_ = 0;
  LifePtr life_;
  std::array<heap::Heap, 2> heaps_;  // by Request::is_large

  std::size_t held_bytes_ = 0;  // of the live bytes, those from count_held
  std::size_t held_blocks_ = 0;
  std::uintptr_t growth_end_ = 0;
  std::uint64_t frees_before_life_ = 0;
  std::uint64_t allocations_seen_ = 0;
  std::chrono::steady_clock::time_point seen_at_;
};

inline PoolBlock* Arena::take(const StreamLife* life, const Request& request,
                              heap::Heap::Search search) {
  const std::lock_guard lock(lock_);
  if (life_.get() != life) return nullptr;
  heap::Heap& heap = heaps_[request.is_large()];
  auto* const block = static_cast<PoolBlock*>(
      request.size == 0 ? &heap.placeholder()
                        : heap.allocate(request.size, request.alignment, search));
  if (block == nullptr) return nullptr;
  block->arena = this;
  block->owner = &heap;
  block->data = request.size == 0 ? nullptr : to_pointer(block->address);
  block->bytes = request.bytes;
  block->ready_stamp = freed_at_;
  block->capture = 0;
  set_label(block->label);
  ++records_;
  allocations_ += request.size != 0;
  live_bytes_.store(live_bytes() + request.bytes, std::memory_order_relaxed);
  return block;
}

template <std::invocable Commit>
PoolBlock& Arena::replace(PoolBlock& old, StreamLife& life, const Request& request,
                          heap::Bundle&& taken, heap::Bundle&& freed, Commit commit) {
  heap::Bundle gone;
  const std::lock_guard lock(lock_);
  GPUBUF_ASSERT(life_.get() == &life);
  old.owner->extract(old, gone);
  heap::Heap& heap = heaps_[1];
  auto& block = static_cast<PoolBlock&>(heap.add_allocated(std::move(taken)));
  heap.add(std::move(freed));
  block.arena = this;
  block.owner = &heap;
  block.data = to_pointer(block.address);
  block.bytes = request.bytes;
  block.ready_stamp = freed_at_ = life.note_free();
  block.capture = 0;
  block.home = std::exchange(old.home, nullptr);
  block.uses.store(old.uses.exchange(nullptr));
  set_label(block.label, old.label);
  old.end_views();
  live_bytes_.store(live_bytes() - old.bytes + request.bytes, std::memory_order_relaxed);
  commit();
  return block;
}

inline Arena::Freed Arena::give_back(PoolBlock& block, StreamLife* order) noexcept {
  GPUBUF_ASSERT(block.arena == this && block.uses.load() == nullptr);
  const std::lock_guard lock(lock_);
  if (order != nullptr) {
    if (life_.get() != order) return Freed::other_stream;
    freed_at_ = order->note_free();
  }
  const std::size_t bytes = block.bytes;
  if (bytes == 0) {
    block.owner->drop(block);
  } else if (records_ > many_blocks && bytes < smallest_large_block) {
    block.owner->free_soon(block);
  } else {
    block.owner->free_lazily(block);
  }
  count_free(bytes);
  if (needs_attention_) [[unlikely]] {
    return Freed::needs_attention;
  }
  --records_;
  return Freed::done;
}

}  // namespace gpubuf::detail

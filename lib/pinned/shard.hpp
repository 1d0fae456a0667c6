// The shards of a pinned pool: the parts that its threads allocate from.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <forward_list>
#include <gpubuf/pool_stats.hpp>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>

#include "base/bytes.hpp"
#include "base/spin.hpp"
#include "lifetime/record.hpp"
#include "observe/snapshot_builder.hpp"

namespace gpubuf::detail {

struct PinnedRequest {
  std::size_t bytes;
  std::size_t alignment;

  [[nodiscard]] std::size_t size() const noexcept { return round_up(bytes, heap::granule); }
  [[nodiscard]] std::size_t room() const noexcept { return room_for(size(), alignment); }
};

/// One live block keeps its whole region pinned. So a block of 1 MiB or more has a region to
/// itself, of at most twice its size, and only the smaller ones share.
enum class Tier : std::size_t { shared, large };

enum class Fit {
  quick,  ///< in constant time
  thorough,
  any,  ///< in whichever region has room, for a pool that cannot grow
};

class PinnedShard;

struct PinnedHeap : BlockOwner, heap::Heap {
  PinnedHeap(PinnedShard& of, Kind its_kind)
      : BlockOwner{its_kind}, Heap(pool_blocks()), shard(of) {}
  PinnedShard& shard;
};

/// Has whole regions, and the live blocks in them. Thread-safe.
class alignas(128) PinnedShard {
public:
  ~PinnedShard();

  struct Taken {
    PoolBlock* block = nullptr;
    bool had_to_wait = false;     // for another thread
    bool over_allowance = false;  // the caller must call raise_peak
  };
  [[nodiscard]] Taken take(const PinnedRequest& request, Tier tier, Fit fit);

  struct Ended {
    bool was_live = false;
    PoolBlock* block = nullptr;  // to be put back once it is idle; null if that has been done
  };
  /// Ends the life of the block at `data`. One that nothing has used is put back, unless `keep`.
  /// Any other is counted in `kept` at the same instant.
  [[nodiscard]] Ended end(const void* data, bool keep, std::atomic<unsigned>& kept) noexcept;
  /// Notes, for the figures, that it is a graph which an ended block waits for.
  void keep_for_graph(const PoolBlock& block);
  static void put_back(PoolBlock& block) noexcept;

  [[nodiscard]] PoolBlock* live_block_over(std::uintptr_t address, std::size_t bytes) noexcept;
  [[nodiscard]] bool has_live_block_in(std::uintptr_t address, std::size_t bytes) noexcept;
  /// Ends the first live block in a range; null if there is none.
  [[nodiscard]] PoolBlock* end_first_in(std::uintptr_t address, std::size_t bytes) noexcept;

  /// Call before add_region, which then cannot fail.
  void prepare_tier(Tier tier, bool has_quarantine);
  void add_region(heap::Bundle&& region, Tier tier) noexcept;
  [[nodiscard]] bool has_region_in(Tier tier) noexcept;
  [[nodiscard]] bool is_unused(std::uintptr_t address, std::size_t bytes, Tier tier) noexcept;
  /// False if the region is not wholly free.
  [[nodiscard]] bool extract_region(std::uintptr_t address, std::size_t bytes, Tier tier,
                                    heap::Bundle& into);
  /// Drops a region whose memory is gone. Blocks in it that are put back later are ignored.
  void discard_region(std::uintptr_t address, std::size_t bytes, Tier tier);
  /// The address of a wholly free region that is the best fit for `room` here, or 0.
  [[nodiscard]] std::uintptr_t unused_region_for(std::size_t room, Tier tier) noexcept;

  /// A pool's peak of live bytes is exact with no counter that all threads write: each shard has an
  /// *allowance*, and those add up to the peak at most. This sums the shards at one instant, raises
  /// the peak to that, or sets it if `resets`, and shares the allowances out again.
  static void raise_peak(std::span<PinnedShard> shards, PoolStats& totals, bool resets) noexcept;
  /// Its largest free block, its graphs' bytes and, if they are wanted, its free ones.
  void add_figures(PoolStats& stats, std::size_t* free_bytes) noexcept;
  static void report(std::span<PinnedShard> shards, SnapshotBuilder& builder);

private:
  using LiveBlocks = std::map<std::uintptr_t, PoolBlock*>;

  [[nodiscard]] static auto lock_all(std::span<PinnedShard> shards) noexcept;

  // These need lock_.
  [[nodiscard]] std::unique_ptr<PinnedHeap>& heap_of(Tier tier) noexcept {
    return heaps_[static_cast<std::size_t>(tier)];
  }
  [[nodiscard]] PoolBlock* take_from(Tier tier, const PinnedRequest& request, Fit fit);
  [[nodiscard]] LiveBlocks& all_live() noexcept;
  PoolBlock& end(LiveBlocks::iterator entry) noexcept;
  PoolBlock& count_end(PoolBlock& block) noexcept;
  [[nodiscard]] heap::Block* whole(std::uintptr_t address, std::size_t bytes, Tier tier) noexcept;

  SpinLock<LockRank::arena> lock_;  // guards all below
  std::size_t live_bytes_ = 0;
  std::size_t allowance_ = 0;
  bool was_counted_ = false;  // a wait for lock_all is no reason to change shards
  std::uint64_t allocations_ = 0;
  std::uint64_t frees_ = 0;
  // A temporary is often gone before anything looks for it. So the latest block stays out of the
  // map, with a spare node kept for it.
  PoolBlock* latest_ = nullptr;
  LiveBlocks live_;
  std::size_t spare_count_ = 0;
  std::array<std::unique_ptr<PinnedHeap>, 2> heaps_;  // by Tier
  std::array<LiveBlocks::node_type, 16> spare_nodes_;
  std::set<const PoolBlock*> kept_for_graphs_;
  std::forward_list<heap::Bundle> discarded_;  // keeps the nodes of blocks that may yet be put back
};

/// Every thread starts on the first shard, and moves to another when it has had to wait for one. So
/// a program whose threads do not collide keeps all its pinned memory in one. Thread-safe.
class ShardSet {
public:
  [[nodiscard]] PinnedShard& of_this_thread() noexcept {
    const std::size_t index = thread_shard;
    if (index >= in_use_.load(std::memory_order_relaxed)) [[unlikely]] {
      const std::lock_guard lock(lock_);
      in_use_.store(std::max(in_use_.load(), index + 1));
    }
    return shards_[index];
  }
  [[nodiscard]] std::span<PinnedShard> in_use() noexcept {
    return std::span(shards_).first(in_use_.load());
  }

  /// Null if nothing fits.
  [[nodiscard]] PoolBlock* take(PinnedShard& shard, const PinnedRequest& request, Tier tier,
                                Fit fit) {
    const PinnedShard::Taken taken = shard.take(request, tier, fit);
    if (taken.had_to_wait && fit == Fit::quick) [[unlikely]] {
      thread_shard = next_shard++ % shards_.size();
    }
    if (taken.over_allowance) [[unlikely]] {
      totals();
    }
    return taken.block;
  }

  /// The fields about live blocks, at one instant.
  PoolStats totals(bool resets_peak = false) noexcept {
    const std::lock_guard lock(lock_);
    PinnedShard::raise_peak(in_use(), totals_, resets_peak);
    return totals_;
  }

  /// Every block and free range, at one instant.
  void report(SnapshotBuilder& builder) {
    const std::lock_guard lock(lock_);
    PinnedShard::report(in_use(), builder);
  }

private:
  static inline constinit thread_local std::size_t thread_shard = 0;
  static inline constinit std::atomic<std::size_t> next_shard{1};

  std::atomic<std::size_t> in_use_{1};
  std::array<PinnedShard, 16> shards_;
  SpinLock<LockRank::index> lock_;  // guards totals_, and raising in_use_
  PoolStats totals_;
};

}  // namespace gpubuf::detail

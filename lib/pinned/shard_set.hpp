// The shards of one pinned pool, and their totals.
#pragma once

#include <array>
#include <atomic>
#include <gpubuf/pool_stats.hpp>
#include <mutex>
#include <span>

#include "pinned/shard.hpp"

namespace gpubuf::detail {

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

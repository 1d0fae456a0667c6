// The regions of one pinned pool, and its limit.
#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <gpubuf/pinned_pool.hpp>
#include <map>
#include <optional>

#include "base/mutex.hpp"
#include "pinned/region.hpp"
#include "pinned/shard.hpp"

namespace gpubuf::detail {

struct PinnedSettings : PinnedPoolOptions {
  /// If not 0, regions have this size at least, and all are shared by blocks of every size. They
  /// are never unpinned, so one of twice the size is made before the limit rules that out.
  std::size_t region_bytes = 0;

  [[nodiscard]] Tier tier_for(std::size_t bytes) const noexcept {
    return region_bytes == 0 && bytes >= mib ? Tier::large : Tier::shared;
  }
};

/// Pins and unpins, and gives each region to a shard. Thread-safe.
class RegionSet {
public:
  RegionSet(PinnedPoolState& pool, ShardSet& shards, const PinnedSettings& settings)
      : pool_(pool), shards_(shards), settings_(settings), index_(RegionIndex::instance()) {}

  [[nodiscard]] std::size_t reserved() const noexcept { return reserved_.load(); }
  [[nodiscard]] Peak& peak_reserved() noexcept { return peak_reserved_; }

  /// False if a device has been reset, so that recover_from_reset is due. It asks the driver about
  /// each device that the regions are pinned under, which takes no lock.
  [[nodiscard]] bool is_intact() noexcept {
    for (std::uint64_t devices = devices_.load(std::memory_order_relaxed); devices != 0;
         devices &= devices - 1) {
      static_cast<void>(Context::living(std::countr_zero(devices)));
    }
    return losses_seen_.load(std::memory_order_relaxed) == Context::losses();
  }
  /// Whether this thread is in a CUDA callback, as far as the regions' devices can tell.
  [[nodiscard]] bool in_callback() const noexcept;
  /// Pins the regions again. Those that went with the device are dropped, and their blocks lost.
  void recover_from_reset();

  /// The most that a pool with a quarantine may have reserved once it has grown for a request.
  [[nodiscard]] std::size_t ceiling_for(const PinnedRequest& request) noexcept;

  /// Takes a block from any shard, or from a new region. Null if the limit or the system allows
  /// none. With a context, it is for staging, and never waits for the device.
  [[nodiscard]] PoolBlock* take(const PinnedRequest& request, Context* context);

  /// Unpins wholly free regions until at most `keep_bytes` are reserved.
  void release_unused(std::size_t keep_bytes);
  /// Unpins the regions that this pool has given up, until those and the reserved ones are within
  /// `keep_bytes`.
  void release_spare(std::size_t keep_bytes) noexcept;
  [[nodiscard]] std::size_t unused_bytes();

  /// For the end of the pool, once the work that it knows of is done and no other thread can be
  /// here. Safe in a CUDA callback.
  void give_up_all(bool may_be_in_use);

private:
  struct Held {
    PinnedRegion region;
    PinnedShard* shard;
    Tier tier;
  };
  using Regions = std::map<std::uintptr_t, Held>;

  // These need mutex_.
  [[nodiscard]] bool adopt_unused(PinnedShard& own, const PinnedRequest& request);
  [[nodiscard]] bool grow(PinnedShard& shard, const PinnedRequest& request, Context* context);
  [[nodiscard]] std::size_t size_for(std::size_t room);
  [[nodiscard]] std::optional<PinnedRegion> pin(std::size_t bytes, Context* context);
  void add(const PinnedRegion& region, PinnedShard& shard, Tier tier);
  template <std::invocable<const PinnedRegion&> Dispose>
  void remove_unused(std::size_t keep_bytes, Dispose dispose);
  void give_up(const PinnedRegion& region) const noexcept;
  void forget(const Held& held);

  PinnedPoolState& pool_;
  ShardSet& shards_;
  const PinnedSettings settings_;
  RegionIndex& index_;
  std::atomic<std::uint64_t> devices_{0};  // a bit for each
  std::atomic<std::uint64_t> losses_seen_{Context::losses()};
  std::atomic<std::size_t> reserved_{0};
  Peak peak_reserved_;

  alignas(128) Mutex<LockRank::pool_growth> mutex_;  // held while regions are pinned and unpinned
  Regions regions_;
};

}  // namespace gpubuf::detail

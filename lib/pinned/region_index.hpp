// Which pinned pool, and which of its shards, an address belongs to.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <gpubuf/detail/opaque.hpp>
#include <map>
#include <set>
#include <vector>

#include "base/mutex.hpp"
#include "pinned/region.hpp"
#include "pinned/shard.hpp"

namespace gpubuf::detail {

/// One for the process. Thread-safe. It also gives a child of fork the regions with live blocks.
class RegionIndex {
public:
  struct Entry {
    PinnedRegion region;
    PinnedPoolState* pool;
    PinnedShard* shard;
    bool is_inherited;  // by a child of fork, if it has a live block
  };

  static RegionIndex& instance();
  RegionIndex();

  void add(const Entry& entry);
  void move_to(std::uintptr_t region, PinnedShard& shard) noexcept;
  void remove(std::uintptr_t region) noexcept;

  /// Calls `use` on the entry over an address, if there is one. Its pool lives meanwhile.
  template <std::invocable<const Entry&> Use>
  void with(std::uintptr_t address, Use use) {
    const std::shared_lock lock(mutex_);
    auto entry = entries_.upper_bound(address);
    if (entry != entries_.begin() && address < end_of((--entry)->second)) use(entry->second);
  }
  /// Calls `use` on the regions of a pool. None comes or goes meanwhile.
  template <std::invocable<const std::vector<PinnedRegion>&> Use>
  void with_regions_of(const PinnedPoolState& pool, Use use) {
    const std::shared_lock lock(mutex_);
    std::vector<PinnedRegion> regions;
    for (const auto& [address, entry] : entries_) {
      if (entry.pool == &pool) regions.push_back(entry.region);
    }
    use(regions);
  }
  [[nodiscard]] bool overlaps(std::uintptr_t address, std::size_t bytes);

  /// A block is *lost* if its memory went with a reset device. The program may still free it.
  void add_lost(std::uintptr_t block);
  [[nodiscard]] bool remove_lost(std::uintptr_t block) noexcept;
  [[nodiscard]] bool has_lost_in(const PinnedRegion& region) noexcept;

private:
  static std::uintptr_t end_of(const Entry& entry) noexcept {
    return entry.region.address() + entry.region.size();
  }
  void copy_for_child();

  Mutex<LockRank::table, std::shared_mutex> mutex_;
  std::map<std::uintptr_t, Entry> entries_;
  std::set<std::uintptr_t> lost_;
};

}  // namespace gpubuf::detail

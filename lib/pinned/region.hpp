// Regions, each one registration's worth of page-locked host memory, and finding them by address.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <gpubuf/detail/opaque.hpp>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "base/bytes.hpp"
#include "base/mutex.hpp"
#include "cuda/context.hpp"
#include "pinned/shard.hpp"

namespace gpubuf::detail {

/// Has no destructor: unpinning waits for the device, so its owner must choose the moment.
class PinnedRegion {
public:
  /// Nothing if the system has no more to give.
  static std::optional<PinnedRegion> pin(std::size_t bytes, Context& context);

  /// Waits for the device.
  void unpin() const;

  /// After the reset of the device that it was pinned under. False if the memory went with it.
  [[nodiscard]] bool pin_again(Context& context);

  /// A child of fork never gets the region itself: before Linux 5.9, the parent's next write would
  /// move it off the pages that the GPU has. This is a new mapping with its contents, or null.
  [[nodiscard]] void* copy_for_child() const noexcept;

  [[nodiscard]] std::uintptr_t address() const noexcept { return address_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] Context& context() const noexcept { return *context_; }

private:
  PinnedRegion(void* data, std::size_t size, Context& context, bool is_mapped) noexcept
      : address_(to_address(data)), size_(size), context_(&context), is_mapped_(is_mapped) {}

  std::uintptr_t address_;
  std::size_t size_;
  Context* context_;
  bool is_mapped_;  // by us and then registered, rather than from cudaHostAlloc
};

/// One for the process. Thread-safe. It also gives a child of fork the regions with live blocks.
class RegionIndex {
public:
  struct Entry {
    PinnedRegion region;
    PinnedPoolState* pool;
    PinnedShard* shard;
    bool is_inherited;  // by a child of fork, if it has a live block
  };

  static RegionIndex& instance() { return immortal<RegionIndex>(); }
  RegionIndex();

  void add(const Entry& entry) {
    const std::lock_guard lock(mutex_);
    entries_.emplace(entry.region.address(), entry);
  }
  void move_to(std::uintptr_t region, PinnedShard& shard) noexcept {
    const std::lock_guard lock(mutex_);
    entries_.at(region).shard = &shard;
  }
  void remove(std::uintptr_t region) noexcept {
    const std::lock_guard lock(mutex_);
    entries_.erase(region);
  }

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

  [[nodiscard]] bool overlaps(std::uintptr_t address, std::size_t bytes) {
    const std::shared_lock lock(mutex_);
    const auto after = entries_.lower_bound(address + bytes);
    return after != entries_.begin() && end_of(std::prev(after)->second) > address;
  }

  /// A block is *lost* if its memory went with a reset device. The program may still free it.
  void add_lost(std::uintptr_t block) {
    const std::lock_guard lock(mutex_);
    lost_.insert(block);
  }
  [[nodiscard]] bool remove_lost(std::uintptr_t block) noexcept {
    const std::lock_guard lock(mutex_);
    return lost_.erase(block) != 0;
  }
  [[nodiscard]] bool has_lost_in(const PinnedRegion& region) noexcept {
    const std::shared_lock lock(mutex_);
    return lost_.lower_bound(region.address()) !=
           lost_.lower_bound(region.address() + region.size());
  }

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

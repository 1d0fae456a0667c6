#include "pinned/region_index.hpp"

#include <pthread.h>

#include <iterator>

#include "base/process.hpp"

namespace gpubuf::detail {

RegionIndex& RegionIndex::instance() { return immortal<RegionIndex>(); }

RegionIndex::RegionIndex() {
  pthread_atfork([] { instance().set_inherited(false); }, [] { instance().set_inherited(true); },
                 nullptr);
}

void RegionIndex::set_inherited(bool even_if_unused) noexcept {
  if (forked()) return;
  const std::shared_lock lock(mutex_);
  for (const auto& [address, entry] : entries_) {
    if (!entry.is_inherited) continue;
    entry.region.set_inherited(even_if_unused ||
                               entry.shard->has_live_block_in(address, entry.region.size()));
  }
}

void RegionIndex::add(const Entry& entry) {
  const std::lock_guard lock(mutex_);
  entries_.emplace(entry.region.address(), entry);
  entry.region.set_inherited(entry.is_inherited);
}

void RegionIndex::move_to(std::uintptr_t region, PinnedShard& shard) noexcept {
  const std::lock_guard lock(mutex_);
  entries_.at(region).shard = &shard;
}

void RegionIndex::remove(std::uintptr_t region) noexcept {
  const std::lock_guard lock(mutex_);
  entries_.erase(region);
}

bool RegionIndex::overlaps(std::uintptr_t address, std::size_t bytes) {
  const std::shared_lock lock(mutex_);
  const auto after = entries_.lower_bound(address + bytes);
  return after != entries_.begin() && end_of(std::prev(after)->second) > address;
}

void RegionIndex::add_lost(std::uintptr_t block) {
  const std::lock_guard lock(mutex_);
  lost_.insert(block);
}

bool RegionIndex::remove_lost(std::uintptr_t block) noexcept {
  const std::lock_guard lock(mutex_);
  return lost_.erase(block) != 0;
}

bool RegionIndex::has_lost_in(const PinnedRegion& region) noexcept {
  const std::shared_lock lock(mutex_);
  return lost_.lower_bound(region.address()) != lost_.lower_bound(region.address() + region.size());
}

}  // namespace gpubuf::detail

#include "pinned/spare_regions.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/process.hpp"
#include "order/deferred.hpp"
#include "order/quarantine.hpp"

namespace gpubuf::detail {
namespace {

constexpr std::size_t most_spare_bytes = Quarantine::most_bytes;

}  // namespace

SpareRegions& SpareRegions::instance() { return immortal<SpareRegions>(); }

void SpareRegions::add(const PinnedRegion& region, const RegionSet* from, bool may_be_in_use) {
  const std::lock_guard lock(mutex_);
  // An allocation starts no work on a library thread, which could meet a cudaDeviceReset.
  job_.ask(from == nullptr && bytes_ + region.size() > most_spare_bytes, [this] { run_job(); });
  by_size_.emplace(region.size(), Spare{region, from, may_be_in_use});
  bytes_ += region.size();
}

void SpareRegions::Spare::unpin() const noexcept {
  retry_or_report([&] {
    if (may_be_in_use) barrier_on_all_devices();
    region.unpin();
  });
}

void SpareRegions::run_job() noexcept {
  {
    const std::lock_guard lock(mutex_);
    job_.begin();
  }
  unpin_all();
}

void SpareRegions::disown(const RegionSet* from) noexcept {
  const std::lock_guard lock(mutex_);
  for (auto& [size, spare] : by_size_) {
    if (spare.from == from) spare.from = nullptr;
  }
}

std::optional<PinnedRegion> SpareRegions::take(std::size_t bytes) {
  std::unique_lock lock(mutex_);
  const auto [first, last] = by_size_.equal_range(bytes);
  const auto found =
      std::find_if(first, last, [](const auto& entry) { return !entry.second.may_be_in_use; });
  if (found == last) return std::nullopt;
  const auto node = by_size_.extract(found);
  bytes_ -= bytes;
  lock.unlock();
  const PinnedRegion& region = node.mapped().region;
  if (region.context().alive()) return region;
  node.mapped().unpin();
  return std::nullopt;
}

void SpareRegions::bound() {
  std::unique_lock lock(mutex_);
  const bool piles_up = !by_size_.empty() && bytes_ - by_size_.rbegin()->first > most_spare_bytes;
  lock.unlock();
  if (piles_up) unpin_all();
}

// One at a time, so that those still to go count towards the bound, and can be taken.
bool SpareRegions::unpin_all() noexcept {
  std::unique_lock lock(mutex_);
  const bool any = !by_size_.empty();
  for (std::size_t left = by_size_.size(); left != 0 && !by_size_.empty(); --left) {
    const auto node = by_size_.extract(by_size_.begin());
    bytes_ -= node.key();
    lock.unlock();
    node.mapped().unpin();
    lock.lock();
  }
  return any;
}

void SpareRegions::unpin_those_of(const RegionSet* from, std::size_t keep_bytes) noexcept {
  while (true) {
    std::unique_lock lock(mutex_);
    std::size_t bytes = 0;
    auto largest = by_size_.end();
    for (auto entry = by_size_.begin(); entry != by_size_.end(); ++entry) {
      if (entry->second.from == from) bytes += (largest = entry)->first;
    }
    if (bytes <= keep_bytes) return;
    const auto node = by_size_.extract(largest);
    bytes_ -= node.key();
    lock.unlock();
    node.mapped().unpin();
  }
}

}  // namespace gpubuf::detail

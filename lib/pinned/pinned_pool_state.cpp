// The pinned pool's own life, and that of its regions.
#include "pinned/pinned_pool_state.hpp"

#include <algorithm>
#include <shared_mutex>

#include "base/bytes.hpp"
#include "cuda/errors.hpp"
#include "lifetime/retirement.hpp"

namespace gpubuf::detail {
namespace {

// Small blocks share regions that grow with the pool; a large one gets a region of its own size.
constexpr std::size_t largest_shared_region = 32 * mib;

/// Which pool an address belongs to.
struct RegionIndex {
  struct Entry {
    std::uintptr_t end;
    PinnedPoolState* pool;
  };
  std::shared_mutex mutex;
  std::map<std::uintptr_t, Entry> regions;

  void erase(const PinnedRegion& region) {
    const std::lock_guard lock(mutex);
    regions.erase(region.address());
  }
};

}  // namespace

PinnedPoolState::PinnedPoolState(std::size_t max_bytes, std::size_t region_bytes)
    : max_bytes_(max_bytes),
      region_bytes_(region_bytes),
      losses_seen_(Context::losses()),
      heap_(pool_blocks()) {
  immortal<RegionIndex>();
  stats_.max_bytes = max_bytes;
  spare_nodes_.reserve(most_spare_nodes);
}

PinnedPoolState::~PinnedPoolState() {
  for (const auto& entry : regions_) {
    immortal<RegionIndex>().erase(entry.second);
    retry_or_report([&] { entry.second.unpin(); });
  }
  for (const auto& entry : live_) Retirement{*entry.second};
}

std::shared_ptr<PinnedPoolState> PinnedPoolState::create(std::size_t max_bytes,
                                                         std::size_t region_bytes) {
  return {new PinnedPoolState(max_bytes, region_bytes), [](PinnedPoolState* pool) {
            if (running()) retry_or_report([&] { pool->dismantle(); });
          }};
}

void PinnedPoolState::dismantle() {
  if (regions_.empty()) return delete this;
  Prerequisites idle;
  for (const Pending& pending : pending_) {
    idle.fences.insert(idle.fences.end(), pending.fences.begin(), pending.fences.end());
  }
  defer(
      std::move(idle), [this] { delete this; }, Lane::blocking);
}

PoolBlock* PinnedPoolState::find(const void* data, std::size_t bytes) {
  auto& index = immortal<RegionIndex>();
  std::shared_lock lock(index.mutex);
  const auto after = index.regions.upper_bound(to_address(data));
  if (after == index.regions.begin() || std::prev(after)->second.end <= to_address(data)) {
    return nullptr;
  }
  PinnedPoolState& pool = *std::prev(after)->second.pool;
  PoolBlock* const block = pool.live_block_over(to_address(data), bytes);
  lock.unlock();  // a live block keeps the pool alive
  if (block != nullptr && pool.losses_seen_.load() != Context::losses()) {
    const std::lock_guard pool_lock(pool.mutex_);
    pool.recover_from_reset();
  }
  return block;
}

bool PinnedPoolState::overlaps(std::uintptr_t address, std::size_t bytes) {
  auto& index = immortal<RegionIndex>();
  const std::shared_lock lock(index.mutex);
  const auto after = index.regions.lower_bound(address + bytes);
  return after != index.regions.begin() && std::prev(after)->second.end > address;
}

bool PinnedPoolState::grow(std::size_t room, Context* context) {
  const std::size_t reserved = stats().reserved_bytes;
  const std::size_t allowed = (max_bytes_ - reserved) / heap::granule * heap::granule;
  if (room > allowed) return false;
  const std::size_t shared =
      room < huge_page_bytes / 2 ? std::min(reserved / 8, largest_shared_region) : 0;
  const std::size_t bytes =
      std::min(round_up(std::max({room, shared, region_bytes_}), huge_page_bytes), allowed);
  const auto region = PinnedRegion::pin(bytes, context != nullptr ? *context : Context::any());
  if (!region) return false;
  auto& index = immortal<RegionIndex>();
  try {
    regions_.emplace(region->address(), *region);
    const std::lock_guard index_lock(index.mutex);
    index.regions.insert({region->address(), {region->address() + bytes, this}});
    const std::lock_guard lock(lock_);
    heap_.add({region->address(), bytes, region->address()});
    stats_.reserved_bytes += bytes;
    stats_.peak_reserved_bytes = std::max(stats_.peak_reserved_bytes, stats_.reserved_bytes);
  } catch (...) {
    regions_.erase(region->address());
    index.erase(*region);
    retry_or_report([&] { region->unpin(); });
    throw;
  }
  return true;
}

void PinnedPoolState::release_unused(std::size_t keep_bytes) {
  for (auto entry = regions_.begin(); entry != regions_.end();) {
    const PinnedRegion region = entry->second;
    std::unique_lock lock(lock_);
    if (stats_.reserved_bytes <= keep_bytes) return;
    heap::Block* const block = heap_.free_block_over(region.address(), region.size());
    if (block == nullptr) {
      ++entry;
      continue;
    }
    heap_.remove(*block);
    stats_.reserved_bytes -= region.size();
    lock.unlock();
    entry = regions_.erase(entry);
    immortal<RegionIndex>().erase(region);
    retry_or_report([&] { region.unpin(); });
  }
}

void PinnedPoolState::recover_from_reset() {
  const std::uint64_t losses = Context::losses();
  if (losses_seen_.load() == losses) return;
  collect();
  for (auto entry = regions_.begin(); entry != regions_.end();) {
    PinnedRegion& region = entry->second;
    const bool survives = region.context().alive() || region.pin_again(Context::any());
    if (!survives) forget(region);
    entry = survives ? std::next(entry) : regions_.erase(entry);
  }
  losses_seen_.store(losses);
}

// CUDA has freed the memory and may hand its addresses out again, so no block in it may remain.
void PinnedPoolState::forget(const PinnedRegion& region) {
  immortal<RegionIndex>().erase(region);
  const std::uintptr_t end = region.address() + region.size();
  std::list<Retirement> retired;  // they end outside the locks
  const std::lock_guard pending_lock(pending_mutex_);
  const std::lock_guard lock(lock_);
  std::erase_if(pending_, [&](const Pending& pending) {
    const bool inside = pending.block->address >= region.address() && pending.block->address < end;
    if (inside) heap_.free(*pending.block);
    return inside;
  });
  for (auto live = live_.lower_bound(region.address()); live != live_.end() && live->first < end;
       live = live_.erase(live)) {
    retired.emplace_back(*live->second);
    stats_.live_bytes -= live->second->bytes;
    heap_.free(*live->second);
    ++lost_blocks_;
  }
  stats_.reserved_bytes -=
      heap_.remove(*heap_.free_block_over(region.address(), region.size())).size;
}

void PinnedPoolState::trim(std::size_t keep_bytes) {
  refuse_if_forked();
  const std::lock_guard lock(mutex_);
  recover_from_reset();
  collect();
  release_unused(keep_bytes);
}

}  // namespace gpubuf::detail

#include "pinned/region_set.hpp"

#include "lifetime/retirement.hpp"
#include "order/quarantine.hpp"
#include "order/spares.hpp"

namespace gpubuf::detail {
namespace {

// Small blocks share regions that grow with the pool.
constexpr std::size_t largest_shared_region = 32 * mib;
// Unused regions are given up before the pool grows past this many times its peak of live bytes.
// Doubling alone stays just under it.
constexpr std::size_t reserved_per_peak_byte = 4;
constexpr std::size_t always_kept_bytes = 64 * mib;

void unpin_now(const PinnedRegion& region) noexcept {
  retry_or_report([&] { region.unpin(); });
}

/// An idle region that no pool has any more. Until it is unpinned, any pool can have it.
struct SpareRegion {
  PinnedRegion region;
  const RegionSet* from;  // null once that pool has ended
  bool may_be_in_use;     // by work that nobody announced; then it goes to no other pool

  std::size_t release() const noexcept {
    retry_or_report([&] {
      if (may_be_in_use) barrier_on_all_devices();
      region.unpin();
    });
    return region.size();
  }
};

Spares<SpareRegion>& spare_regions() { return immortal<Spares<SpareRegion>>(); }

void add_spare(const SpareRegion& spare) {
  spare_regions().add(spare.region.size(), spare);
  // An allocation starts no work on a library thread, which could meet a cudaDeviceReset.
  const bool is_due = spare.from == nullptr && spare_regions().bytes() > Quarantine::most_bytes;
  spare_regions().release_later(is_due, [] { spare_regions().release(); });
}

}  // namespace

// Unpins at once only if the region cannot even be kept as a spare.
void RegionSet::give_up(const PinnedRegion& region) const noexcept {
  if (!retry_or_report([&] { add_spare({region, this, false}); })) unpin_now(region);
}

bool RegionSet::in_callback() const noexcept {
  for (std::uint64_t devices = devices_.load(); devices != 0; devices &= devices - 1) {
    Context* const context = Context::living(std::countr_zero(devices));
    if (context != nullptr && context->in_callback()) return true;
  }
  return false;
}

PoolBlock* RegionSet::take(const PinnedRequest& request, Context* context) {
  PinnedShard& own = shards_.of_this_thread();
  const Tier tier = settings_.tier_for(request.bytes);
  const std::lock_guard lock(mutex_);
  // One small region is worth a thread's not meeting others at each allocation. Adopting one would
  // not do: busy threads' regions are unused between their blocks, and would change hands for ever.
  bool grows_first =
      settings_.region_bytes == 0 && request.room() <= huge_page_bytes && !own.has_region_in(tier);
  while (true) {  // another thread of the shard may get there first
    if (PoolBlock* const block = shards_.take(own, request, tier, Fit::thorough)) return block;
    if (std::exchange(grows_first, false) && grow(own, request, context)) continue;
    if (adopt_unused(own, request)) continue;
    for (PinnedShard& shard : shards_.in_use()) {
      if (PoolBlock* const block = shards_.take(shard, request, tier, Fit::thorough)) return block;
    }
    if (!grow(own, request, context)) return nullptr;
  }
}

bool RegionSet::adopt_unused(PinnedShard& own, const PinnedRequest& request) {
  for (PinnedShard& other : shards_.in_use()) {
    const std::uintptr_t address =
        &other == &own ? 0
                       : other.unused_region_for(request.room(), settings_.tier_for(request.bytes));
    if (address == 0) continue;
    Held& held = regions_.at(address);
    own.prepare_tier(held.tier, !settings_.all_uses_announced);
    heap::Bundle space;
    if (!other.extract_region(address, held.region.size(), held.tier, space)) continue;
    held.shard = &own;
    index_.move_to(address, own);
    own.add_region(std::move(space), held.tier);
    return true;
  }
  return false;
}

// A large block gets a region of its own size. But if it has only just outgrown an unused one, more
// sizes may follow, and the new one is twice that: each would otherwise leave a region behind.
std::size_t RegionSet::size_for(std::size_t room) {
  std::size_t bytes = std::max(room, settings_.region_bytes);
  const std::size_t twice = 2 * settings_.region_bytes;
  const std::size_t left = settings_.max_bytes - reserved();
  if (reserved() != 0 && twice <= left && left < bytes + twice) bytes = std::max(bytes, twice);
  if (room < mib) bytes = std::max(bytes, std::min(reserved() / 8, largest_shared_region));
  for (const auto& [address, held] : regions_) {
    const std::size_t size = held.region.size();
    const bool is_outgrown = settings_.region_bytes == 0 && size < room && 2 * size > bytes;
    if (is_outgrown && held.shard->is_unused(address, size, held.tier)) bytes = 2 * size;
  }
  return room == mib && bytes == room ? room : round_up(bytes, huge_page_bytes);
}

// Its freed blocks are not live, so a block of this size must still fit under the quarantine's
// bound.
std::size_t RegionSet::ceiling_for(const PinnedRequest& request) noexcept {
  const PoolStats totals = shards_.totals();
  const std::size_t size = round_up(request.room(), huge_page_bytes);
  return std::max(totals.peak_live_bytes, totals.live_bytes + size) +
         excess(Quarantine::most_bytes, size);
}

bool RegionSet::grow(PinnedShard& shard, const PinnedRequest& request, Context* context) {
  const std::size_t room = request.room();
  const auto allowed = [&] { return round_down(settings_.max_bytes - reserved(), heap::granule); };
  if (room > allowed()) return false;
  std::size_t wanted = size_for(room);
  if (!settings_.all_uses_announced) {
    const std::size_t ceiling = ceiling_for(request);
    if (reserved() + wanted > ceiling) wanted = std::min(wanted, round_up(room, huge_page_bytes));
    remove_unused(excess(ceiling, wanted), unpin_now);
  } else if (context == nullptr) {
    const PoolStats totals = shards_.totals();
    const std::size_t peak =
        std::min(std::max(totals.peak_live_bytes, totals.live_bytes + room), max_object_bytes / 4);
    remove_unused(excess(std::max(reserved_per_peak_byte * peak, always_kept_bytes), wanted),
                  [this](const PinnedRegion& region) { give_up(region); });
  }
  const std::size_t least = std::min({round_up(room, huge_page_bytes), wanted, allowed()});
  const std::size_t most =
      wanted <= allowed() || settings_.region_bytes != 0 ? std::min(wanted, allowed()) : least;
  std::optional<PinnedRegion> region = pin(most, context);
  if (!region && least < most) region = pin(least, context);
  if (!region) return false;
  const auto undo = on_throw([&] { give_up(*region); });
  add(*region, shard, settings_.tier_for(request.bytes));
  return true;
}

std::optional<PinnedRegion> RegionSet::pin(std::size_t bytes, Context* context) {
  Spares<SpareRegion>& spares = spare_regions();
  if (const auto spare =
          spares.take(bytes, bytes, [](auto& each) { return !each.may_be_in_use; })) {
    if (spare->region.context().alive()) return spare->region;
    spare->release();
  }
  std::size_t largest = 0;
  spares.for_each([&](const SpareRegion& each) { largest = each.region.size(); });
  if (context == nullptr && spares.bytes() > Quarantine::most_bytes + largest) spares.release();
  Context& under = context != nullptr ? *context : Context::any();
  std::optional<PinnedRegion> region = PinnedRegion::pin(bytes, under);
  if (!region && context == nullptr && spares.release()) region = PinnedRegion::pin(bytes, under);
  if (!region || !index_.has_lost_in(*region)) return region;

  // A stale free would hit a new block there. It is kept until CUDA has given other addresses.
  const OnExit unpin_decoy([&] { unpin_now(*region); });
  return pin(bytes, context);
}

void RegionSet::add(const PinnedRegion& region, PinnedShard& shard, Tier tier) {
  shard.prepare_tier(tier, !settings_.all_uses_announced);
  heap::Bundle space({region.address(), region.size(), region.address()}, pool_blocks());
  Regions added;
  added.emplace(region.address(), Held{region, &shard, tier});
  index_.add({region, &pool_, &shard, settings_.inherit_on_fork});
  regions_.merge(added);
  devices_ |= std::uint64_t{1} << region.context().device();
  peak_reserved_.raise(reserved_ += region.size());
  shard.add_region(std::move(space), tier);
}

template <std::invocable<const PinnedRegion&> Dispose>
void RegionSet::remove_unused(std::size_t keep_bytes, Dispose dispose) {
  for (auto entry = regions_.begin(); entry != regions_.end() && reserved() > keep_bytes;) {
    const Held held = entry->second;
    heap::Bundle space;
    if (!held.shard->extract_region(entry->first, held.region.size(), held.tier, space)) {
      ++entry;
      continue;
    }
    index_.remove(entry->first);
    entry = regions_.erase(entry);
    reserved_ -= held.region.size();
    dispose(held.region);
  }
}

void RegionSet::release_unused(std::size_t keep_bytes) {
  const std::lock_guard lock(mutex_);
  remove_unused(keep_bytes, unpin_now);
}

void RegionSet::release_spare(std::size_t keep_bytes) noexcept {
  const auto is_own = [this](const SpareRegion& each) { return each.from == this; };
  while (true) {
    std::size_t bytes = 0;
    std::size_t largest = 0;
    spare_regions().for_each(
        [&](const SpareRegion& each) { bytes += is_own(each) ? largest = each.region.size() : 0; });
    if (bytes <= excess(keep_bytes, reserved())) return;
    if (const auto spare = spare_regions().take(largest, largest, is_own)) spare->release();
  }
}

std::size_t RegionSet::unused_bytes() {
  const std::lock_guard lock(mutex_);
  std::size_t bytes = 0;
  for (const auto& [address, held] : regions_) {
    if (held.shard->is_unused(address, held.region.size(), held.tier)) bytes += held.region.size();
  }
  return bytes;
}

void RegionSet::give_up_all(bool may_be_in_use) {
  spare_regions().for_each([this](SpareRegion& each) {
    if (each.from == this) each.from = nullptr;
  });
  for (; !regions_.empty(); regions_.erase(regions_.begin())) {
    index_.remove(regions_.begin()->first);
    add_spare({regions_.begin()->second.region, nullptr, may_be_in_use});
  }
}

void RegionSet::recover_from_reset() {
  const std::lock_guard lock(mutex_);
  const std::uint64_t losses = Context::losses();
  if (losses_seen_.load() == losses) return;
  for (auto entry = regions_.begin(); entry != regions_.end();) {
    PinnedRegion& region = entry->second.region;
    const bool survives = region.context().alive() || region.pin_again(Context::any());
    if (survives) {
      devices_ |= std::uint64_t{1} << region.context().device();
    } else {
      forget(entry->second);
    }
    entry = survives ? std::next(entry) : regions_.erase(entry);
  }
  losses_seen_.store(losses);
}

// CUDA has freed the memory and may hand its addresses out again, so no block in it may remain.
void RegionSet::forget(const Held& held) {
  const std::uintptr_t address = held.region.address();
  const std::size_t size = held.region.size();
  while (PoolBlock* const block = held.shard->end_first_in(address, size)) {
    const Retirement ended(*block);
    retry_or_report([&] { index_.add_lost(block->address); });
  }
  held.shard->discard_region(address, size, held.tier);
  index_.remove(address);
  reserved_ -= size;
}

}  // namespace gpubuf::detail

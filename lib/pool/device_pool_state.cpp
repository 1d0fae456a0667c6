#include "pool/device_pool_state.hpp"

#include <algorithm>
#include <stdexcept>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "observe/sanitizer.hpp"

namespace gpubuf::detail {
namespace {

// Below this, rounding a limit down to whole pages would take a noticeable part of it.
constexpr std::size_t smallest_paged_limit = 32 * mib;

struct Registry {
  std::mutex mutex;
  std::vector<DevicePoolState*> pools;
};

struct DefaultPool {
  Context* context;
  DevicePoolState* pool;  // holds a handle until the context has died
  const DefaultPool* previous;
};

std::array<std::atomic<const DefaultPool*>, max_devices> default_pools{};

void check_options(const DevicePoolOptions& options) {
  if (options.max_bytes == 0) {
    throw std::invalid_argument("gpubuf: a pool's max_bytes is 0; leave it out for no limit");
  }
  if (options.initial_bytes > options.max_bytes) {
    throw std::invalid_argument(formatted("gpubuf: initial_bytes ({}) exceeds max_bytes ({})",
                                          options.initial_bytes, options.max_bytes));
  }
  check_request(options.initial_bytes, 1);
}

Backing choose_backing(const Context& context, const DevicePoolOptions& options) {
  if (options.backing == Backing::slabs) return Backing::slabs;
  const bool can_map = has_virtual_memory(context);
  if (options.backing == Backing::virtual_memory && !can_map) {
    throw CudaError(cudaErrorNotSupported, "cuMemCreate",
                    formatted("device {} has no virtual memory; use Backing::slabs or "
                              "Backing::automatic",
                              context.device()));
  }
  const bool odd_limit =
      options.max_bytes < smallest_paged_limit && options.max_bytes % huge_page_bytes != 0;
  const bool maps = options.backing == Backing::virtual_memory ||
                    (can_map && !odd_limit && !sanitizer::attached());
  return maps ? Backing::virtual_memory : Backing::slabs;
}

}  // namespace

DevicePoolState::DevicePoolState(Context& context, const DevicePoolOptions& options)
    : context_(context),
      options_(options),
      red_zone_(options.backing == Backing::slabs && sanitizer::attached() ? heap::granule : 0),
      source_(options.backing == Backing::slabs
                  ? make_slab_source(context, {options.max_bytes, options.peer_access})
                  : make_mapped_source(context, {options.max_bytes, options.peer_access})) {}

DevicePoolState::~DevicePoolState() {
  for (const auto& entry : pages_) retry_or_report([&] { source_->release(entry.second); });
  for (Arena* arena = arenas_.load(); arena != &central_;) delete std::exchange(arena, arena->next);
}

DevicePool DevicePoolState::create(const DevicePoolOptions& options) {
  check_options(options);
  Context& context = Context::of(options.device);
  const CallScope scope(context);
  DevicePoolOptions chosen = options;
  chosen.backing = choose_backing(context, options);
  if (chosen.max_idle_bytes > max_object_bytes) chosen.max_idle_bytes = unlimited;
  immortal<Registry>();  // delist cannot throw
  DevicePool pool = (new DevicePoolState(context, chosen))->handle();
  DevicePoolState& state = of(pool);
  state.enlist();

  const std::size_t unit = state.source_->unit();
  const std::size_t initial =
      std::min(round_up(options.initial_bytes, unit), options.max_bytes / unit * unit);
  const auto reserve = [&] {
    const std::lock_guard lock(state.mutex_);
    return initial == 0 || state.grow(state.central_, initial);
  };
  if (!reserve()) {
    reclaim(context, &state);
    if (!reserve()) state.throw_out_of_memory({options.initial_bytes, initial, 1});
  }
  return pool;
}

DevicePoolState& DevicePoolState::default_for(Context& context) {
  auto& slot = default_pools[static_cast<std::size_t>(context.device())];
  const DefaultPool* present = slot.load(std::memory_order_acquire);
  if (present != nullptr && present->context == &context) [[likely]] {
    return *present->pool;
  }
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  present = slot.load();
  if (present != nullptr && present->context == &context) return *present->pool;
  const DevicePool pool = create({.device = context.device()});
  slot.store(new DefaultPool{&context, &of(pool), present});
  of(pool).retain();
  if (present != nullptr) present->pool->release();
  return of(pool);
}

void DevicePoolState::enlist() {
  auto& registry = immortal<Registry>();
  const std::lock_guard lock(registry.mutex);
  registry.pools.push_back(this);
}

void DevicePoolState::delist() noexcept {
  auto& registry = immortal<Registry>();
  const std::lock_guard lock(registry.mutex);
  std::erase(registry.pools, this);
}

void DevicePoolState::reclaim(Context& context, const DevicePoolState* except) {
  hurry_deferred();
  std::vector<DevicePool> pools;
  {
    auto& registry = immortal<Registry>();
    const std::lock_guard lock(registry.mutex);
    pools.reserve(registry.pools.size());
    for (DevicePoolState* const pool : registry.pools) {
      if (pool == except || pool->context_.device() != context.device()) continue;
      const std::lock_guard pool_lock(pool->mutex_);
      if (pool->dead_) continue;
      const DevicePool handle = pool->handle();
      pools.push_back(handle);  // before `handle` goes: dropping the last one takes the lock
    }
  }
  for (const DevicePool& pool : pools) pool.trim();
}

// Buffers hold no handle. Once the last handle has gone, a free that empties an arena takes one for
// a moment, and so comes through here again.
void DevicePoolState::release() noexcept {
  for (auto handles = handles_.load(std::memory_order_relaxed); handles > 1;) {
    if (handles_.compare_exchange_weak(handles, handles - 1, std::memory_order_release)) return;
  }
  if (!running()) return;
  {
    const std::lock_guard lock(mutex_);
    if (--handles_ != 0) return;
    was_orphaned_.store(true);
    if (has_records() || handles_.load() != 0) return;
    dead_ = true;
  }
  retry_or_report([&] { dismantle(); });
}

bool DevicePoolState::has_records() const noexcept {
  for (Arena* arena = arenas_.load(); arena != nullptr; arena = arena->next) {
    const std::lock_guard lock(arena->lock);
    if (arena->records != 0) return true;
  }
  return false;
}

std::size_t DevicePoolState::live_bytes() const noexcept {
  std::size_t total = 0;
  for (const Arena* arena = arenas_.load(); arena != nullptr; arena = arena->next) {
    total += arena->live_bytes.load(std::memory_order_relaxed);
  }
  return total;
}

PoolStats DevicePoolState::stats() {
  refuse_if_forked();
  const std::lock_guard lock(mutex_);
  PoolStats stats;
  for (Arena* arena = arenas_.load(); arena != nullptr; arena = arena->next) {
    const std::lock_guard arena_lock(arena->lock);
    arena->heap.merge_delayed();
    stats.live_bytes += arena->live_bytes.load();
    stats.allocations += arena->allocations;
    stats.frees += arena->frees;
    stats.largest_free_block = std::max(stats.largest_free_block, arena->heap.largest_free());
  }
  for (const Parcel& parcel : parcels_) {
    for (const heap::Range& range : parcel.ranges) {
      stats.largest_free_block = std::max(stats.largest_free_block, range.size);
    }
  }
  stats.live_blocks = stats.allocations - stats.frees;
  stats.peak_live_bytes = raise_peak(stats.live_bytes);
  stats.reserved_bytes = reserved_bytes_.load();
  stats.peak_reserved_bytes = peak_reserved_bytes_;
  stats.max_bytes = options_.max_bytes;
  return stats;
}

std::size_t DevicePoolState::raise_peak(std::size_t live) noexcept {
  std::size_t peak = peak_live_bytes_.load(std::memory_order_relaxed);
  while (peak < live && !peak_live_bytes_.compare_exchange_weak(peak, live)) {
  }
  return std::max(peak, live);
}

void DevicePoolState::reset_peaks() {
  refuse_if_forked();
  const std::lock_guard lock(mutex_);
  for (Arena* arena = arenas_.load(); arena != nullptr; arena = arena->next) {
    const std::lock_guard arena_lock(arena->lock);
    arena->peak_live_bytes = arena->live_bytes.load();
    arena->sample_above.store(arena->peak_live_bytes);
  }
  peak_live_bytes_.store(live_bytes());
  peak_reserved_bytes_ = reserved_bytes_.load();
}

}  // namespace gpubuf::detail

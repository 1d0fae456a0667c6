#include "pool/device_share.hpp"

#include <array>
#include <optional>
#include <vector>

#include "pool/device_pool_state.hpp"

namespace gpubuf::detail {

DeviceShare& DeviceShare::of(const Context& context) {
  return immortal<std::array<DeviceShare, max_devices>>()[static_cast<std::size_t>(
      context.device())];
}

void DeviceShare::add(DevicePoolState& pool) {
  const std::lock_guard lock(mutex_);
  pools_.insert(&pool);
}

void DeviceShare::remove(DevicePoolState& pool) noexcept {
  const std::lock_guard lock(mutex_);
  pools_.erase(&pool);
}

PoolSpace::Pending DeviceShare::reclaim(const DevicePoolState* except, Shrinker::Barrier barrier) {
  std::vector<std::optional<DevicePool>> pools;  // the last handle may go with it, after the lock
  {
    const std::lock_guard lock(mutex_);
    pools.resize(pools_.size());
    auto handle = pools.begin();
    for (DevicePoolState* const pool : pools_) {
      if (pool != except) pool->try_handle(*handle++);
    }
  }
  PoolSpace::Pending pending;
  for (const auto& pool : pools) {
    if (pool) pending += DevicePoolState::of(*pool).give_up_idle(barrier);
  }
  pools.clear();
  pending.coming += deferred().hurry();
  return pending;
}

void DeviceShare::make_room(std::size_t bytes) {
  // The driver's allocators round up, by at most this much. With more, the device was not the
  // cause.
  if (excess(DeviceMemory::now().free, largest_page_bytes) >= bytes) return;
  hurry_deferred();
  Budget::Turn turn(budget_);
  for (auto barrier = Shrinker::Barrier::never;;) {
    const PoolSpace::Pending pending = reclaim(nullptr, barrier);
    const std::size_t missing = excess(bytes, DeviceMemory::now().free);
    if (missing == 0 || missing > pending.coming + pending.stranded) return;
    if (missing <= pending.coming) {
      turn.await_free();
    } else if (std::exchange(barrier, Shrinker::Barrier::if_it_helps) != Shrinker::Barrier::never) {
      return;
    }
  }
}

}  // namespace gpubuf::detail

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

std::size_t DeviceShare::reclaim(const DevicePoolState* except) {
  std::vector<std::optional<DevicePool>> pools;  // the last handle may go with it, after the lock
  {
    const std::lock_guard lock(mutex_);
    pools.resize(pools_.size());
    auto handle = pools.begin();
    for (DevicePoolState* const pool : pools_) {
      if (pool != except) pool->try_handle(*handle++);
    }
  }
  std::size_t coming = 0;
  for (const auto& pool : pools) coming += pool ? DevicePoolState::of(*pool).give_up_idle() : 0;
  pools.clear();
  return coming + deferred_.hurry();
}

void DeviceShare::make_room(std::size_t bytes) {
  hurry_deferred();
  std::unique_lock turn(waiters_, std::defer_lock);
  if (DeferredQueue::running_serial() == 0) turn.lock();
  while (true) {
    const std::size_t coming = reclaim(nullptr);
    const std::size_t missing = excess(bytes, DeviceMemory::now().free);
    if (missing == 0 || missing > coming) return;
    pause_at_limit();
  }
}

}  // namespace gpubuf::detail

// What the pools of one device have in common: the device's memory.
#pragma once

#include <cstddef>
#include <gpubuf/device_pool.hpp>
#include <unordered_set>

#include "base/mutex.hpp"
#include "cuda/context.hpp"
#include "order/budget.hpp"
#include "order/deferred.hpp"
#include "pool/shrinker.hpp"

namespace gpubuf::detail {

/// Thread-safe, and never destroyed.
class DeviceShare {
public:
  static DeviceShare& of(const Context& context);

  void add(DevicePoolState& pool);
  void remove(DevicePoolState& pool) noexcept;

  [[nodiscard]] Budget& budget() noexcept { return budget_; }
  /// Pools that are ending, and frees under other policies.
  [[nodiscard]] DeferredBytes& deferred() noexcept { return budget_.deferred(); }

  /// Gives back what the pools hold idle, and tells what is left that is not idle.
  PoolSpace::Pending reclaim(const DevicePoolState* except, Shrinker::Barrier barrier);
  /// The same, again and again, until the device has `bytes` free or what is pending cannot give
  /// that much. With plenty free, it does nothing. Needs a CallScope.
  void make_room(std::size_t bytes);

private:
  Budget budget_;
  Mutex<LockRank::table> mutex_;
  std::unordered_set<DevicePoolState*> pools_;
};

}  // namespace gpubuf::detail

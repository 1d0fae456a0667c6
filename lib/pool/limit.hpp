// Waiting for memory, when a device pool is at its limit or the device is full.
#pragma once

#include <concepts>
#include <cstddef>
#include <gpubuf/device_pool.hpp>
#include <unordered_set>

#include "base/mutex.hpp"
#include "cuda/context.hpp"
#include "order/budget.hpp"
#include "order/deferred.hpp"
#include "pool/shrinker.hpp"
#include "pool/supply.hpp"
#include "space/pool_space.hpp"

namespace gpubuf::detail {

/// Thread-safe, and never destroyed.
class DeviceShare {
public:
  static DeviceShare& of(const Context& context) {
    return immortal<std::array<DeviceShare, max_devices>>()[static_cast<std::size_t>(
        context.device())];
  }

  void add(DevicePoolState& pool) {
    const std::lock_guard lock(mutex_);
    pools_.insert(&pool);
  }
  void remove(DevicePoolState& pool) noexcept {
    const std::lock_guard lock(mutex_);
    pools_.erase(&pool);
  }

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

/// The first waiter collects all free space each time it looks, and every allocation that its own
/// arena cannot serve joins the queue, so the room that it has gathered stays its own. Thread-safe.
class Limit {
public:
  Limit(DevicePoolState& pool, Context& context, PoolSpace& space, Supply& supply)
      : pool_(pool),
        context_(context),
        space_(space),
        supply_(supply),
        device_(DeviceShare::of(context)),
        budget_(&device_.budget()) {}

  [[nodiscard]] Budget& budget() noexcept { return budget_; }

  /// Throws OutOfMemory if the request would not fit once every pending free is done. All need a
  /// CallScope.
  [[nodiscard]] PoolBlock& wait_for_room(const Demand& demand);
  void wait_for_room(Extension& extension);
  [[noreturn]] void throw_out_of_memory(std::size_t bytes, Shortage shortage) const;

private:
  /// `stream` is the caller's, or null. The two steps are Supply's members of those names.
  template <std::invocable TakeByReleasing, std::predicate TakeByWaiting>
  void wait(std::size_t bytes, const ActiveStream* stream, TakeByReleasing take_by_releasing,
            TakeByWaiting take_by_waiting);

  DevicePoolState& pool_;
  Context& context_;
  PoolSpace& space_;
  Supply& supply_;
  DeviceShare& device_;
  Budget budget_;
};

}  // namespace gpubuf::detail

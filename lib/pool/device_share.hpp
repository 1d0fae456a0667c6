// What the pools of one device have in common: the device's memory.
#pragma once

#include <cstddef>
#include <gpubuf/device_pool.hpp>
#include <unordered_set>

#include "base/mutex.hpp"
#include "base/turn_queue.hpp"
#include "cuda/context.hpp"
#include "order/deferred.hpp"

namespace gpubuf::detail {

/// Thread-safe, and never destroyed.
class DeviceShare {
public:
  using Waiters = TurnQueue<LockRank::device_turn>;

  static DeviceShare& of(const Context& context);

  void add(DevicePoolState& pool);
  void remove(DevicePoolState& pool) noexcept;

  /// Those who wait for a full device. They have a claim on what any of its pools frees.
  [[nodiscard]] Waiters& waiters() noexcept { return waiters_; }
  /// Pools that are ending, and frees under other policies.
  [[nodiscard]] DeferredBytes& deferred() noexcept { return deferred_; }

  /// Gives back what the pools hold idle. Returns the bytes that the GPU has yet to finish with.
  [[nodiscard]] std::size_t reclaim(const DevicePoolState* except);
  /// The same, again and again, until the device has `bytes` free or what is coming cannot give
  /// that much. Needs a CallScope.
  void make_room(std::size_t bytes);

private:
  Waiters waiters_;
  DeferredBytes deferred_;
  Mutex<LockRank::pool_registry> mutex_;
  std::unordered_set<DevicePoolState*> pools_;
};

}  // namespace gpubuf::detail

// Waiting for memory, when a device pool is at its limit or the device is full.
#pragma once

#include "base/turn_queue.hpp"
#include "order/deferred.hpp"
#include "pool/device_share.hpp"
#include "pool/shrinker.hpp"

namespace gpubuf::detail {

/// Waiters are served in order. The first empties every arena each time it looks, and an allocation
/// that its own arena cannot serve joins the queue, so the room that it has gathered stays its own.
/// Thread-safe.
class Limit {
public:
  Limit(DevicePoolState& pool, PoolSpace& space, Supply& supply, Shrinker& shrinker,
        DeviceShare& device)
      : pool_(pool), space_(space), supply_(supply), shrinker_(shrinker), device_(device) {}

  [[nodiscard]] bool has_waiters() const noexcept {
    return !waiters_.is_empty() || !device_.waiters().is_empty();
  }
  /// The pool's own deferred frees.
  [[nodiscard]] DeferredBytes& deferred() noexcept { return deferred_; }

  /// Throws OutOfMemory if the request would not fit once every pending free is done. All need a
  /// CallScope.
  [[nodiscard]] PoolBlock& wait_for_room(const Demand& demand);
  void wait_for_room(Extension& extension);
  [[noreturn]] void throw_out_of_memory(std::size_t bytes, Shortage shortage) const;

private:
  /// Each step gives what Supply's member of that name does.
  template <std::predicate Take, std::invocable TakeAllThatIsIdle, std::predicate TakeByWaiting>
  void wait(std::size_t bytes, Take take, TakeAllThatIsIdle take_all_that_is_idle,
            TakeByWaiting take_by_waiting);

  DevicePoolState& pool_;
  PoolSpace& space_;
  Supply& supply_;
  Shrinker& shrinker_;
  DeviceShare& device_;
  TurnQueue<LockRank::pool_turn> waiters_;
  DeferredBytes deferred_;
};

}  // namespace gpubuf::detail

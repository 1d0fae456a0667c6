// Waiting for memory at a limit: that of a device pool, of a pinned pool, or of a device.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/lock_rank.hpp"
#include "base/scopes.hpp"
#include "base/spin.hpp"
#include "order/deferred.hpp"

namespace gpubuf::detail {

/// The threads that wait at one limit, which are served in the order of their arrival, and the
/// deferred frees that they can count on. A device's budget is the *parent* of its pools': those
/// who wait for a full device have a claim on what any pool frees. Thread-safe.
class Budget {
public:
  explicit Budget(Budget* parent = nullptr) : parent_(parent) {}

  /// Whoever does not queue must leave freed memory alone while this is true.
  [[nodiscard]] bool has_waiters() const noexcept {
    return waiters_.load() != 0 || (parent_ != nullptr && parent_->waiters_.load() != 0);
  }
  [[nodiscard]] DeferredBytes& deferred() noexcept { return deferred_; }

  /// Call when memory has come back. Safe in a CUDA callback.
  void note_free() const noexcept {
    if (has_waiters()) wake_waiters();
  }
  /// Those of every budget.
  static void wake_waiters() noexcept;

  /// Waits until this thread is the first at the limit, which it then stays. A deferred job does
  /// not queue, since the first waiter may be waiting for the job after it.
  class Turn : Immovable {
  public:
    explicit Turn(Budget& budget) noexcept;
    ~Turn();

    /// For a waiter that has found the device full. May be repeated.
    void queue_at_parent() noexcept;
    /// Sleeps until a free, unless there has been one since the last call. The GPU wakes nobody, so
    /// it also ends when it is time to ask about events again.
    void await_free() noexcept;

  private:
    Budget& budget_;
    const bool queues_;
    bool is_at_parent_ = false;
    std::uint64_t frees_seen_;
    Backoff backoff_;
  };

private:
  [[nodiscard]] LockRank rank() const noexcept {
    return parent_ != nullptr ? LockRank::pool_turn : LockRank::device_turn;
  }
  void enter() noexcept;
  void leave() noexcept;

  Budget* const parent_;
  std::atomic<std::uint64_t> waiters_{0};  // with the thread whose turn it is
  std::uint64_t serving_ = 0;              // under the lock that all budgets share
  DeferredBytes deferred_;
};

}  // namespace gpubuf::detail

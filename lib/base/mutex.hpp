// The library's sleeping locks. Each has a rank, and keeps the error handler from running under it.
#pragma once

#include <chrono>
#include <concepts>
#include <condition_variable>
#include <mutex>
#include <shared_mutex>

#include "base/lock_rank.hpp"
#include "base/report.hpp"

namespace gpubuf::detail {

/// What holding any lock means, apart from the exclusion.
inline void enter_locked(LockRank rank) noexcept {
  note_locking(rank);
  hold_reports();
}

inline void leave_locked(LockRank rank) noexcept {
  note_unlocked(rank);
  release_reports();
}

template <class M>
concept StandardMutex = std::same_as<M, std::mutex> || std::same_as<M, std::shared_mutex>;

template <LockRank Rank, StandardMutex Native = std::mutex>
class Mutex {
public:
  void lock() noexcept {
    enter_locked(Rank);
    native_.lock();
  }
  [[nodiscard]] bool try_lock() noexcept {
    if (!native_.try_lock()) return false;
    enter_locked(Rank);
    return true;
  }
  void unlock() noexcept {
    native_.unlock();
    leave_locked(Rank);
  }
  void lock_shared() noexcept {
    enter_locked(Rank);
    native_.lock_shared();
  }
  void unlock_shared() noexcept {
    native_.unlock_shared();
    leave_locked(Rank);
  }

private:
  friend class Condition;

  Native native_;
};

/// A condition variable for a Mutex, which the caller holds.
class Condition {
public:
  void notify_one() noexcept { variable_.notify_one(); }
  void notify_all() noexcept { variable_.notify_all(); }

  /// May end for no reason.
  template <LockRank Rank>
  void wait(Mutex<Rank>& mutex) {
    std::unique_lock lock(mutex.native_, std::adopt_lock);
    variable_.wait(lock);
    lock.release();
  }

  /// Returns what `done` last gave.
  template <LockRank Rank, std::predicate Done>
  bool wait_for(Mutex<Rank>& mutex, std::chrono::microseconds limit, Done done) {
    std::unique_lock lock(mutex.native_, std::adopt_lock);
    const bool result = variable_.wait_for(lock, limit, done);
    lock.release();
    return result;
  }

private:
  std::condition_variable variable_;
};

}  // namespace gpubuf::detail

// The library's sleeping locks. Each has a rank, and keeps the error handler from running under it.
#pragma once

#include <chrono>
#include <concepts>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <shared_mutex>

#include "base/lock_rank.hpp"
#include "base/process.hpp"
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

template <LockRank Rank, class Native = std::mutex>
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

/// The process's one T, while its `mutex` is held.
template <class T>
class Locked {
public:
  T* operator->() const noexcept { return &value_; }

private:
  T& value_ = immortal<T>();
  std::lock_guard<decltype(T::mutex)> lock_{value_.mutex};
};

/// A user's function, which may be replaced while other threads are calling it.
template <class Handler>
class HandlerSlot {
public:
  /// Returns the previous one.
  Handler set(Handler handler) {
    auto other = handler ? std::make_shared<const Handler>(std::move(handler)) : nullptr;
    std::unique_lock lock(mutex_);
    handler_.swap(other);
    lock.unlock();
    return other ? *other : Handler();
  }
  [[nodiscard]] std::shared_ptr<const Handler> get() noexcept {
    const std::lock_guard lock(mutex_);
    return handler_;
  }

private:
  Mutex<LockRank::innermost> mutex_;
  std::shared_ptr<const Handler> handler_;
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

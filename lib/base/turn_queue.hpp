// A lock that is granted in the order of asking, for the threads that wait at a limit.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/mutex.hpp"

namespace gpubuf::detail {

template <LockRank Rank>
class TurnQueue {
public:
  /// Whoever does not queue must leave freed memory alone unless this is true.
  [[nodiscard]] bool is_empty() const noexcept { return length_.load() == 0; }

  void lock() noexcept {
    enter_locked(Rank);
    const std::lock_guard lock(mutex_);
    const std::uint64_t ticket = serving_ + length_++;
    while (serving_ != ticket) advanced_.wait(mutex_);
  }

  void unlock() noexcept {
    {
      const std::lock_guard lock(mutex_);
      ++serving_;
      --length_;
      advanced_.notify_all();
    }
    leave_locked(Rank);
  }

private:
  std::atomic<std::uint64_t> length_{0};  // with the thread whose turn it is
  Mutex<LockRank::turn_queue> mutex_;
  Condition advanced_;
  std::uint64_t serving_ = 0;
};

}  // namespace gpubuf::detail

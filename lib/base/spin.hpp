// Waiting with no one to wake the waiter: spin locks, and pauses between looks.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "base/lock_rank.hpp"

namespace gpubuf::detail {

inline void cpu_relax() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// For sections of a few dozen instructions: one atomic operation when it is free.
template <LockRank Rank>
class SpinLock {
  static_assert(Rank >= LockRank::index, "A spin lock ranks after every Mutex.");

public:
  /// Returns false if it had to wait.
  bool lock() noexcept {
    note_locking(Rank);
    if (!locked_.exchange(true, std::memory_order_acquire)) [[likely]] {
      return true;
    }
    contend();
    return false;
  }
  void unlock() noexcept {
    locked_.store(false, std::memory_order_release);
    note_unlocked(Rank);
  }

private:
  // Backing off lets the holder keep the data in its cache for several turns.
  [[gnu::noinline]] void contend() noexcept {
    constexpr int longest_pause = 256;
    for (int pause = 4; locked_.load(std::memory_order_relaxed) ||
                        locked_.exchange(true, std::memory_order_acquire);) {
      for (int i = 0; i < pause; ++i) cpu_relax();
      if (pause < longest_pause) {
        pause *= 2;
      } else {
        std::this_thread::yield();
      }
    }
  }

  std::atomic<bool> locked_{false};
};

/// For something that only polling can see, and that may take microseconds or minutes.
class Backoff {
public:
  /// Call when something has happened.
  void reset() noexcept { is_waiting_ = false; }

  /// How long to sleep before the next look: nothing at first, then a small part of the wait so
  /// far.
  [[nodiscard]] std::chrono::microseconds next_sleep() noexcept {
    const auto now = std::chrono::steady_clock::now();
    if (!is_waiting_) since_ = now;
    is_waiting_ = true;
    const auto waited = std::chrono::duration_cast<std::chrono::microseconds>(now - since_);
    if (waited < spin_for) return {};
    return std::min(waited / 8, std::clamp(waited / 256, usual_sleep, longest_sleep));
  }

  void pause() noexcept {
    const auto sleep = next_sleep();
    sleep.count() == 0 ? cpu_relax() : std::this_thread::sleep_for(sleep);
  }

private:
  // Longer than the link takes over anything that is queued at a time.
  static constexpr std::chrono::microseconds spin_for{400};
  // Delays a copy of 1 GiB by about 1% on average. Only a far longer wait gets longer sleeps.
  static constexpr std::chrono::microseconds usual_sleep{500};
  static constexpr std::chrono::microseconds longest_sleep{4000};

  std::chrono::steady_clock::time_point since_;
  bool is_waiting_ = false;
};

}  // namespace gpubuf::detail

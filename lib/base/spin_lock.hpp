// A lock for sections of a few dozen instructions: one atomic operation when it is free.
#pragma once

#include <atomic>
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

}  // namespace gpubuf::detail

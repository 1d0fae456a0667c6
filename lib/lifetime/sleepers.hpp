// Which memory is asleep, so that a call on it can be refused.
#pragma once

#include <atomic>

#include "base/mutex.hpp"
#include "base/text.hpp"

namespace gpubuf::detail {

/// Memory that can be unmapped under its live blocks.
class Sleeper {
public:
  /// May take only spin locks.
  [[nodiscard]] virtual bool holds(const void* data) const noexcept = 0;

  /// Between these two, what it holds is asleep. Each may be repeated.
  void begin_sleep() noexcept {
    const std::lock_guard lock(mutex);
    if (!is_asleep_.exchange(true)) next_.store(first.exchange(this));
  }

  void end_sleep() noexcept {
    const std::lock_guard lock(mutex);
    if (!is_asleep_.exchange(false)) return;
    std::atomic<Sleeper*>* link = &first;
    while (link->load() != this) link = &link->load()->next_;
    link->store(next_.load());
  }

  [[nodiscard]] bool is_asleep() const noexcept { return is_asleep_.load(); }

  [[nodiscard]] static bool any() noexcept {
    return first.load(std::memory_order_relaxed) != nullptr;
  }
  /// Throws std::invalid_argument if the memory is asleep.
  static void require_awake(const void* data) {
    if (any()) search(data);
  }
  /// The one that this thread is saving or restoring, and is not refused.
  static inline constinit thread_local const Sleeper* tended = nullptr;

protected:
  ~Sleeper() = default;

private:
  static void search(const void* data) {
    const std::lock_guard lock(mutex);
    for (const Sleeper* sleeper = first.load(); sleeper != nullptr;
         sleeper = sleeper->next_.load()) {
      if (sleeper == tended || !sleeper->holds(data)) continue;
      refuse("the memory at {} is in a pool that is asleep; call wake() on the pool first", data);
    }
  }

  static inline constinit Mutex<LockRank::innermost> mutex;  // guards the list
  static inline constinit std::atomic<Sleeper*> first{nullptr};

  std::atomic<bool> is_asleep_{false};
  std::atomic<Sleeper*> next_{nullptr};
};

}  // namespace gpubuf::detail

// Which memory is asleep, so that a call on it can be refused.
#pragma once

#include <atomic>
#include <cstddef>

namespace gpubuf::detail {

/// Memory that can be unmapped under its live blocks.
class Sleeper {
public:
  /// May take only spin locks.
  [[nodiscard]] virtual bool holds(const void* data) const noexcept = 0;

  /// Between these two, what it holds is asleep. Each may be repeated.
  void begin_sleep() noexcept;
  void end_sleep() noexcept;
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
  static void search(const void* data);

  static inline constinit std::atomic<Sleeper*> first{nullptr};

  std::atomic<bool> is_asleep_{false};
  std::atomic<Sleeper*> next_{nullptr};
};

}  // namespace gpubuf::detail

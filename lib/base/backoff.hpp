// Waiting for something that only polling can see, and that may take microseconds or minutes.
#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/spin_lock.hpp"

namespace gpubuf::detail {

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

// Whether other programs' threads keep taking the CPUs from the workers.
#pragma once

#include <atomic>
#include <chrono>

namespace gpubuf::detail {

/// A worker *stalls* when it loses its CPU in the middle of a job, and the job's caller then waits
/// for a whole time slice. Short jobs do without workers for as long as it takes to keep stalls to
/// a small share of the time. Thread-safe; a race only miscounts one stall.
class Contention {
public:
  using Clock = std::chrono::steady_clock;

  /// Stalls that overlap count once.
  void note_stall(Clock::time_point start, Clock::time_point end) noexcept;
  [[nodiscard]] bool is_high(Clock::time_point now) const noexcept { return now < until_.load(); }
  void forget() noexcept {
    until_.store({});
    last_end_.store({});
  }

private:
  std::atomic<Clock::time_point> until_{};
  std::atomic<Clock::time_point> last_end_{};
};

/// The workers' own.
Contention& worker_contention() noexcept;

/// Tells worker_contention() of this thread's stalls.
class StallWatch {
public:
  /// Call every few microseconds.
  void tick() noexcept;

private:
  Contention::Clock::time_point last_tick_ = Contention::Clock::now();
};

}  // namespace gpubuf::detail

// Whether other programs' threads keep taking the CPUs from the workers.
#pragma once

#include <atomic>
#include <chrono>

#include "base/system.hpp"

namespace gpubuf::detail {

/// A worker *stalls* when it loses its CPU in the middle of a job, and the job's caller then waits
/// for a whole time slice. Short jobs do without workers for as long as it takes to keep stalls to
/// a small share of the time. Thread-safe; a race only miscounts one stall.
class Contention {
public:
  using Clock = std::chrono::steady_clock;

  /// Stalls that overlap count once.
  void note_stall(Clock::time_point start, Clock::time_point end) noexcept;
  /// After stalls, `load` is asked now and then. Contention is not high while the caller is alone,
  /// and stays high for some seconds while the load is full. To try the workers then would cost
  /// more than the stall: they can push their caller onto a CPU that it must share.
  [[nodiscard]] bool is_high(Clock::time_point now, CpuLoad (*load)() = cpu_load) noexcept;
  void forget() noexcept {
    was_high_.store(false);
    until_.store({});
    last_end_.store({});
    next_look_.store({});
  }

private:
  std::atomic<Clock::time_point> until_{};
  std::atomic<Clock::time_point> last_end_{};
  std::atomic<bool> was_high_{false};
  std::atomic<Clock::time_point> next_look_{};
  std::atomic<CpuLoad> load_{CpuLoad::partial};  // at the last look
};

/// The workers' own.
Contention& worker_contention() noexcept;

/// Tells worker_contention() of this thread's stalls.
class StallWatch {
public:
  /// Call every few microseconds. Beside other callers' jobs, it is mostly the library's own
  /// threads that take a CPU, and each job is still far faster with workers: that is no stall.
  void tick(bool is_only_job) noexcept;

private:
  Contention::Clock::time_point last_tick_ = Contention::Clock::now();
  bool was_always_alone_ = true;
};

}  // namespace gpubuf::detail

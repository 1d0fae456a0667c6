#include "base/contention.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <utility>

namespace gpubuf::detail {
namespace {

using namespace std::chrono_literals;

// Below Linux's shortest time slice, and far above what a piece of a job takes.
constexpr auto shortest_stall = 500us;
// Stalls may take one part in this many of the time.
constexpr int stall_share = 32;
// What a quiet time saves up, so that a stray stall of a few milliseconds changes nothing.
constexpr auto credit = 200ms;
constexpr auto longest_rest = 1s;
// Asking the system takes some microseconds.
constexpr auto between_looks = 10ms;
// The busy CPUs may be those of other containers.
constexpr auto longest_untried = 10s;

// A page fault is slow too, but it would be no faster on the caller's thread.
bool was_preempted() noexcept {
  static thread_local long switches = 0;
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return std::exchange(switches, usage.ru_nivcsw) != usage.ru_nivcsw;
}

}  // namespace

void Contention::note_stall(Clock::time_point start, Clock::time_point end) noexcept {
  start = std::max(start, last_end_.load());
  if (end <= start) return;
  last_end_.store(end);
  const auto until = std::max(until_.load(), end - credit) + stall_share * (end - start);
  until_.store(std::min(until, end + longest_rest));
  if (until <= end) return;
  was_high_.store(true);
  next_look_.store({});
}

bool Contention::is_high(Clock::time_point now, CpuLoad (*load)()) noexcept {
  if (!was_high_.load()) return false;
  if (now >= next_look_.load()) {
    next_look_.store(now + between_looks);
    load_.store(load());
  }
  if (now < until_.load()) return load_.load() != CpuLoad::caller_alone;
  const bool goes_on = now - last_end_.load() < longest_untried && load_.load() == CpuLoad::full;
  if (!goes_on) was_high_.store(false);
  return goes_on;
}

Contention& worker_contention() noexcept {
  static constinit Contention contention;
  return contention;
}

void StallWatch::tick(bool is_only_job) noexcept {
  was_always_alone_ &= is_only_job;
  const auto now = Contention::Clock::now();
  const auto start = std::exchange(last_tick_, now);
  if (now - start >= shortest_stall && was_preempted() && was_always_alone_)
    worker_contention().note_stall(start, now);
}

}  // namespace gpubuf::detail

// Where the errors go that cannot be thrown.
#pragma once

#include <concepts>
#include <exception>
#include <functional>
#include <vector>

namespace gpubuf::detail {

using ReportHandler = std::function<void(const std::exception&)>;

ReportHandler set_report_handler(ReportHandler handler);

/// Hands an error to the user's handler: at once, or when this thread has let go of its last lock.
/// Once exit has begun nothing is reported, since CUDA is going away under every thread.
void report(std::exception_ptr error) noexcept;
/// For a write to a file that was lost. That is told during exit too: on stderr, since the handler
/// may use objects that are gone.
void report_lost_write(const std::exception_ptr& error) noexcept;

/// Trivially destructible, since the destructors of other thread_locals take locks.
struct HeldReports {
  unsigned holds = 0;
  std::vector<std::exception_ptr>* reports = nullptr;
};
inline constinit thread_local HeldReports held_reports;
void deliver_held_reports() noexcept;

// Between these two, which nest, this thread's reports are kept back. Every Mutex calls them, and
// they are inline so that one look-up of the thread_local serves both.
inline void hold_reports() noexcept { ++held_reports.holds; }
inline void release_reports() noexcept {
  if (--held_reports.holds == 0 && held_reports.reports != nullptr) [[unlikely]] {
    deliver_held_reports();
  }
}
[[nodiscard]] inline bool holds_a_lock() noexcept { return held_reports.holds != 0; }

/// For a step that is a courtesy, such as a debugging aid.
template <std::invocable Step>
void run_or_report(Step&& step) noexcept {
  try {
    step();
  } catch (const std::exception&) {
    report(std::current_exception());
  }
}

/// For code that cannot throw. Runs a repeatable step, reports its failure and tries once more;
/// if that fails too, the caller must leak what the step would have freed.
template <std::invocable Step>
bool retry_or_report(Step&& step) noexcept {
  for (const bool first : {true, false}) {
    try {
      step();
      return true;
    } catch (const std::exception&) {
      if (first) report(std::current_exception());
    }
  }
  return false;
}

}  // namespace gpubuf::detail

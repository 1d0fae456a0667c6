#include "base/process.hpp"

#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <thread>
#include <utility>

namespace gpubuf::detail {

std::atomic<ProcessPhase> process_phase{ProcessPhase::running};

namespace {

// Bounded, because the thread may be inside a cudaFree behind a kernel that never ends.
constexpr std::chrono::seconds exit_grace{2};

constexpr std::chrono::seconds longest_exit{5};

thread_local bool has_given_way = false;
std::atomic<int> busy_threads{0};
thread_local bool this_thread_is_busy = false;

void begin_exit() {
  has_given_way = true;
  ProcessPhase expected = ProcessPhase::running;
  if (!process_phase.compare_exchange_strong(expected, ProcessPhase::exiting)) return;
  const auto deadline = std::chrono::steady_clock::now() + exit_grace;
  while (busy_threads.load() > int{this_thread_is_busy} &&
         std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

// exit() destroys the thread's own objects before any static one. An atexit handler alone would
// run too late for statics that were made after it was registered.
struct ExitSentinel {
  ~ExitSentinel() { begin_exit(); }
};

[[maybe_unused]] const bool sentinel_posted = [] {
  if (!on_main_thread()) return false;
  static thread_local const ExitSentinel sentinel;
  return true;
}();

}  // namespace

void watch_process() {
  [[maybe_unused]] static const bool registered = [] {
    pthread_atfork(nullptr, nullptr, [] { process_phase.store(ProcessPhase::forked); });
    return std::atexit(begin_exit) == 0;
  }();
}

bool on_main_thread() noexcept { return gettid() == getpid(); }

void give_way_to_exit() noexcept {
  if (exiting() && !std::exchange(has_given_way, true)) std::this_thread::sleep_for(longest_exit);
}

BackgroundWork::BackgroundWork() noexcept {
  this_thread_is_busy = true;
  ++busy_threads;
}

BackgroundWork::~BackgroundWork() {
  --busy_threads;
  this_thread_is_busy = false;
}

}  // namespace gpubuf::detail

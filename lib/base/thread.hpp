// How the library's threads are started.
#pragma once

#include <atomic>
#include <concepts>
#include <functional>
#include <thread>

namespace gpubuf::detail {

inline constexpr unsigned priority_count = 42;

/// Higher runs first: 0 under SCHED_IDLE, then nice 19 to -20, and then real time. A thread has the
/// priority of the one that started it, and cannot raise it.
unsigned this_thread_priority() noexcept;

/// The thread takes none of the signals that are sent to the process. Not joinable if the system
/// has no thread to give.
[[nodiscard]] std::jthread start_thread(std::function<void()> body) noexcept;

/// The one thread that serves a queue. It is replaced for a caller of higher priority, who would
/// otherwise wait for it on busy CPUs.
class ServiceThread {
public:
  /// Needs the queue's lock. False if there is no thread. `serve` is given the thread's serial, and
  /// must return once that is no longer current.
  template <std::invocable<unsigned> Serve>
  bool start(Serve serve) noexcept {
    const unsigned priority = this_thread_priority();
    if (exists() && priority <= priority_) return true;
    const auto body = [serve, serial = serial_ + 1] { serve(serial); };
    static_assert(sizeof body <= 2 * sizeof(void*), "so that std::function does not allocate");
    std::jthread thread = start_thread(body);
    if (!thread.joinable()) return exists();
    thread.detach();
    priority_ = priority;
    ++serial_;
    return true;
  }

  [[nodiscard]] bool exists() const noexcept { return serial_.load() != 0; }
  /// A new thread takes the queue's lock before it first asks.
  [[nodiscard]] bool is_current(unsigned serial) const noexcept { return serial_.load() == serial; }

private:
  std::atomic<unsigned> serial_{0};
  unsigned priority_ = 0;
};

}  // namespace gpubuf::detail

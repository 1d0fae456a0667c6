// Threads that take turns, so that a program crosses threads and still follows its seed.
#pragma once

#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

namespace gpubuf::test::model {

class Helper {
public:
  Helper() = default;
  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;
  ~Helper() { retire(); }

  /// Returns when `job` has run on this helper's thread, and throws what it threw.
  void run(std::function<void()> job) {
    if (!thread_.joinable()) thread_ = std::jthread([this](std::stop_token stop) { serve(stop); });
    std::packaged_task<void()> task(std::move(job));
    auto done = task.get_future();
    {
      const std::scoped_lock lock(mutex_);
      task_ = std::move(task);
    }
    wanted_.notify_one();
    done.get();
  }

  /// Ends the thread. The next job starts another.
  void retire() { thread_ = {}; }

private:
  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (wanted_.wait(lock, stop, [&] { return task_.valid(); })) std::exchange(task_, {})();
  }

  std::mutex mutex_;
  std::condition_variable_any wanted_;
  std::packaged_task<void()> task_;
  std::jthread thread_;
};

}  // namespace gpubuf::test::model

// The one thread that polls all queued copies. Like the workers it never calls CUDA, so a call that
// waits for the device, and holds up every other call meanwhile, cannot hold it up.
#pragma once

#include "base/spin.hpp"
#include "base/thread.hpp"
#include "staging/queued_copy.hpp"

namespace gpubuf::detail {

class Courier {
public:
  /// Starts the thread if need be. False if that cannot be done.
  [[nodiscard]] bool start() noexcept {
    const std::lock_guard lock(mutex_);
    return thread_.start([this](unsigned serial) { serve(serial); });
  }

  /// Empties `copies`. Those of one ring must come in their stream's order.
  void add(CopyList& copies) noexcept {
    const std::lock_guard lock(mutex_);
    GPUBUF_ASSERT(thread_.exists());
    incoming_.splice(incoming_.end(), copies);
    has_incoming_.store(true);
    woken_.notify_all();
  }

private:
  // It outlasts the start of exit, since only it can let the streams go.
  void serve(unsigned serial) noexcept {
    std::unique_lock lock(mutex_);
    while (thread_.is_current(serial)) {
      if (is_polling_ || (incoming_.empty() && firsts_.empty())) {
        woken_.wait(mutex_);
        continue;
      }
      is_polling_ = true;
      lock.unlock();
      poll_while_busy(serial);
      lock.lock();
      is_polling_ = false;
    }
    woken_.notify_all();
  }

  void poll_while_busy(unsigned serial) noexcept {
    const BackgroundWork busy;
    take_incoming();
    for (Backoff backoff; !firsts_.empty() && thread_.is_current(serial);) {
      poll_all() ? backoff.reset() : pause(backoff.next_sleep());
      if (has_incoming_.load() && take_incoming()) backoff.reset();
    }
  }

  void pause(std::chrono::microseconds sleep) noexcept {
    if (sleep.count() == 0) return cpu_relax();
    const std::lock_guard lock(mutex_);
    woken_.wait_for(mutex_, sleep, [&] { return !incoming_.empty(); });
  }

  // True if there is a new one to poll.
  bool take_incoming() noexcept {
    const std::lock_guard lock(mutex_);
    has_incoming_.store(false);
    const std::size_t before = firsts_.size();
    while (!incoming_.empty()) {
      RingState& ring = incoming_.front()->ring();
      CopyList& list = std::exchange(ring.has_first, true) ? ring.behind_first : firsts_;
      list.splice(list.end(), incoming_, incoming_.begin());
    }
    return firsts_.size() != before;
  }

  bool poll_all() noexcept {
    bool has_stepped = false;
    for (auto copy = firsts_.begin(); copy != firsts_.end();) {
      const QueuedCopy::Step step = (*copy)->poll();
      has_stepped |= step != QueuedCopy::Step::none;
      if (step != QueuedCopy::Step::last) {
        ++copy;
        continue;
      }
      RingState& ring = (*copy)->ring();
      ring.has_first = !ring.behind_first.empty();
      if (ring.has_first) firsts_.splice(copy, ring.behind_first, ring.behind_first.begin());
      copy = firsts_.erase(copy);
    }
    return has_stepped;
  }

  Mutex<LockRank::table> mutex_;  // guards the next four
  ServiceThread thread_;
  bool is_polling_ = false;
  CopyList incoming_;
  Condition woken_;
  std::atomic<bool> has_incoming_{false};
  CopyList firsts_;  // of each ring; the polling thread's alone
};

}  // namespace gpubuf::detail

// Worker threads that help a caller through a list of pieces. They never call CUDA.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <optional>

#include "base/system.hpp"

namespace gpubuf::detail {

/// Pieces are taken in order, by the caller and by any workers that are free.
class ParallelJob {
public:
  explicit ParallelJob(std::size_t pieces) noexcept : pieces_(pieces) {}

  /// Lets the pieces below `end` be taken.
  void open(std::size_t end) noexcept { open_.store(end, std::memory_order_release); }

  /// Does one open piece, if there is one.
  bool step() noexcept;

  [[nodiscard]] std::size_t pieces() const noexcept { return pieces_; }
  [[nodiscard]] bool all_taken() const noexcept {
    return next_.load(std::memory_order_relaxed) >= pieces_;
  }
  [[nodiscard]] bool has_open_piece() const noexcept {
    return next_.load(std::memory_order_relaxed) < std::min(pieces_, open_.load());
  }

protected:
  ~ParallelJob() = default;

private:
  virtual void run(std::size_t piece) noexcept = 0;

  const std::size_t pieces_;
  alignas(64) std::atomic<std::size_t> next_{0};
  alignas(64) std::atomic<std::size_t> open_{0};
};

/// What a job's workers should expect.
enum class Pace {
  steady,   ///< the next piece is never far off, so they stay and spin
  on_call,  ///< they leave when no piece is open, until they are called back
  waiting,  ///< on call, and its pieces wait for a disk, so they need no CPU each
};

class WorkerPool;

/// Offers a job to the workers for as long as it lives. The destructor waits for the pieces that
/// they have taken.
class WorkerOffer {
public:
  /// Asks for up to `helpers` workers; the CPUs and limit_job_threads() may allow fewer.
  WorkerOffer(ParallelJob& job, unsigned helpers, Pace pace = Pace::steady);
  /// For a job that runs in the background: on `cpus`, and with no thread of its own beside them.
  WorkerOffer(ParallelJob& job, unsigned helpers, Pace pace, const CpuMask& cpus);
  ~WorkerOffer();

  /// Call after opening more pieces.
  void call_back() noexcept;

  /// Whether it can never have `enough` workers, or has lacked them for `patience` with a piece
  /// open. For one thread, which must ask often.
  [[nodiscard]] bool is_short_of(unsigned enough, std::chrono::microseconds patience) noexcept;

  /// The workers that are on the job at this moment.
  [[nodiscard]] unsigned helping() const noexcept {
    return inside_.load(std::memory_order_relaxed);
  }

private:
  friend class WorkerPool;

  void post(unsigned helpers);

  ParallelJob& job_;
  const Pace pace_;
  const bool has_caller_;
  unsigned wanted_ = 0;
  WorkerPool* pool_ = nullptr;  // null if none is wanted
  std::optional<std::chrono::steady_clock::time_point> short_since_;
  CpuMask cpus_;  // the caller's, which its helpers take on
  WorkerOffer* next_ = nullptr;
  std::atomic<unsigned> inside_{0};
  std::atomic<bool> closed_{false};
};

/// Bounds the threads on one job, its caller included. 0 is no bound of its own. Forgets stalls.
void limit_job_threads(unsigned threads) noexcept;

/// How many workers the calling thread may have.
unsigned most_helpers() noexcept;

/// A worker *stalls* when it loses its CPU in the middle of a job, whose caller then waits for a
/// whole time slice. This is true for as long as it takes to keep stalls to a small share of the
/// time, if short jobs do without workers meanwhile.
[[nodiscard]] bool workers_keep_stalling() noexcept;

/// `body` must not throw.
template <std::invocable<std::size_t> Body>
void parallel_for(std::size_t count, Body body) {
  class Loop final : public ParallelJob {
  public:
    Loop(std::size_t count, Body& body) : ParallelJob(count), body_(body) { open(count); }

  private:
    void run(std::size_t piece) noexcept override { body_(piece); }
    Body& body_;
  } loop(count, body);
  const WorkerOffer offer(loop, count > 1 ? static_cast<unsigned>(count - 1) : 0);
  while (loop.step()) {
  }
}

}  // namespace gpubuf::detail

// A staged copy whose whole device side is queued at once, and paced by two pinned counters.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <list>
#include <memory>
#include <optional>

#include "base/mutex.hpp"
#include "base/process.hpp"
#include "base/workers.hpp"
#include "order/outcome.hpp"
#include "staging/cargo.hpp"
#include "staging/piece_mover.hpp"
#include "staging/ring_shape.hpp"
#include "staging/tuning.hpp"

namespace gpubuf::detail {

/// Rises for as long as its ring lives, and wraps, as CUDA's comparison allows.
using CounterValue = std::uint32_t;

/// A copy goes over the link in *runs* of whole *units*, and counts those from a *base* of its own.
struct Counters {
  /// Written by the stream: base + 1 once it has come to the copy, and one more for each unit.
  alignas(128) std::atomic<CounterValue> device{0};
  /// Waited for by the stream: base + the units that the host has filled or emptied.
  alignas(128) std::atomic<CounterValue> host{0};
};

class QueuedCopy;
using CopyList = std::list<std::shared_ptr<QueuedCopy>>;

/// A ring as the courier sees it. It owns no pinned memory, so dropping it makes no CUDA call.
struct RingState {
  RingState(std::byte* slots, std::size_t size, Counters& words) noexcept
      : memory(slots), bytes(size), counters(words) {}

  std::byte* const memory;
  const std::size_t bytes;  // a power of two
  Counters& counters;
  std::atomic<bool> is_broken{false};      // its stream will never come to another copy
  std::atomic<unsigned> signs_of_life{0};  // rises while the host is at work on one of its copies

  // The courier's alone. Only the first copy of a ring is polled.
  bool has_first = false;
  CopyList behind_first;
};

/// What a queued copy is to do.
struct CopyOrder {
  Cargo& cargo;
  std::size_t bytes;
  Direction direction;
  std::shared_ptr<Outcome> outcome;
  ExitStage cancelled_at;  // from then on, what it needs may be gone
};

/// The cargo and the ring's memory must live until await_over() has returned.
class QueuedCopy {
public:
  QueuedCopy(const CopyOrder& order, std::shared_ptr<RingState> ring, CounterValue base) noexcept;

  // For the thread that starts it. The first two need a CallScope.

  /// Throws cudaErrorNotSupported where a stream cannot write a value or wait for one.
  void queue_start(cudaStream_t stream) const;
  void queue_runs(cudaStream_t stream) const;
  [[nodiscard]] CounterValue next_base() const noexcept {
    return base_ + static_cast<CounterValue>(units_) + 1;
  }
  /// Its runs were not all queued. The stream is let through once it comes to the copy.
  void abandon() noexcept { is_abandoned_.store(true); }

  // For the courier. None calls CUDA.

  enum class Step { none, made, last };
  [[nodiscard]] Step poll() noexcept;
  [[nodiscard]] RingState& ring() const noexcept { return *ring_; }

  // For any thread.

  /// The host's side has ended, well or not. True before the stream can pass the copy.
  [[nodiscard]] bool has_ended() const noexcept { return has_ended_.load(); }
  /// Sleeps until then, or for at most `limit`.
  void await_end(std::chrono::microseconds limit) noexcept {
    const std::lock_guard lock(mutex_);
    ended_.wait_for(mutex_, limit, [&] { return has_ended(); });
  }
  /// Call once the stream is past the copy or dead. Returns when the courier has let go of it.
  void await_over() noexcept;
  [[nodiscard]] Outcome& outcome() const noexcept { return *outcome_; }

private:
  /// What only a copy that has begun needs.
  struct Work {
    Work(const QueuedCopy& copy, const RingShare& share);

    const RingShape shape;
    PieceMover mover;
    WorkerOffer workers;
    std::size_t opened = 0;
    std::size_t moved = 0;
  };

  /// The device's count from this copy's base: not positive until the stream has come to it.
  [[nodiscard]] std::int32_t reached() const noexcept {
    return static_cast<std::int32_t>(ring_->counters.device.load() - base_);
  }
  [[nodiscard]] Step advance(std::size_t landed_units);

  [[nodiscard]] bool should_help() {
    WorkerOffer& workers = work_->workers;
    return cargo_.medium() == Medium::memory ? workers.helping() < tuning::enough_helpers
                                             : workers.is_short_of(1, tuning::longest_unhelped);
  }

  void fail(std::exception_ptr failure) noexcept {
    work_.reset();
    cargo_.give_up();
    outcome_->fail(std::move(failure));
  }

  [[nodiscard]] bool clear_ring(std::size_t landed_units) noexcept;
  [[nodiscard]] Step end() noexcept;

  Cargo& cargo_;
  const std::size_t bytes_;
  const Direction direction_;
  const std::shared_ptr<Outcome> outcome_;
  const ExitStage cancelled_at_;
  const std::shared_ptr<RingState> ring_;
  const CounterValue base_;
  const std::size_t ring_bytes_;
  const std::size_t run_bytes_;
  const std::size_t unit_bytes_;
  const std::size_t units_;
  const CpuMask cpus_ = CpuMask::of_this_thread();
  std::atomic<bool> is_abandoned_{false};
  Mutex<LockRank::table> mutex_;  // held from the end until the stream has been let go
  Condition ended_;
  std::atomic<bool> has_ended_{false};
  std::size_t released_units_ = 0;  // that the host has filled or emptied
  std::size_t cleared_units_ = 0;
  std::optional<RingShare> share_;
  std::unique_ptr<Work> work_;
};

}  // namespace gpubuf::detail

// One stream from its creation to its destruction, and how far its work is known to have got.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "base/bytes.hpp"
#include "base/spin.hpp"
#include "cuda/context.hpp"
#include "order/outcome.hpp"

namespace gpubuf::detail {

class Fence;
class StreamState;

/// A reading of a stream's clock. The clock ticks just before an event is recorded on the stream or
/// the host waits for it. So all work that was queued when the clock read `s` comes before any such
/// point whose tick is greater than `s`.
using Stamp = std::uint64_t;

/// Comes before every tick, and so stands for "no work at all".
inline constexpr Stamp no_work = 0;

/// A tick of one stream's clock.
struct StreamPoint {
  std::size_t stream = 0;  // StreamState::index
  std::uint64_t life = 0;  // StreamLife::serial
  Stamp tick = no_work;
};

/// The points in other streams that a stream has most recently been made to wait for. Forgetting
/// one only loses a chance to reuse memory.
class Predecessors {
public:
  void add(const StreamPoint& point) noexcept;

  /// The latest first.
  [[nodiscard]] std::span<const StreamPoint> points() const noexcept {
    return std::span(points_).first(count_);
  }

private:
  std::array<StreamPoint, 8> points_{};
  std::size_t count_ = 0;
};

/// CUDA reuses handles, so a StreamState has one life after another.
class StreamLife {
public:
  StreamLife(StreamState& state, std::size_t index, cudaStream_t handle, Context& context) noexcept;

  /// Whoever has only a life must not touch its stream, and may use this to find its arenas.
  [[nodiscard]] StreamState& state() const noexcept { return state_; }
  [[nodiscard]] Context& context() const noexcept { return context_; }
  /// Only to be shown: the stream may be gone.
  [[nodiscard]] const void* handle() const noexcept { return handle_; }
  /// Never 0, and never reused.
  [[nodiscard]] std::uint64_t serial() const noexcept { return serial_; }

  [[nodiscard]] Stamp now() const noexcept { return clock_.load(); }
  /// Call when a block goes back to a cache in this stream's order. It makes no atomic update.
  [[nodiscard]] Stamp note_free() noexcept {
    const Stamp stamp = now();
    last_free_.store(stamp, std::memory_order_relaxed);
    return stamp;
  }
  /// Call before recording or waiting.
  [[nodiscard]] StreamPoint tick() noexcept { return {index_, serial_, ++clock_}; }

  /// Call when the host has seen the stream pass a tick.
  void complete(Stamp tick) noexcept {
    GPUBUF_ASSERT(tick <= now());
    completed_.raise(tick);
  }
  /// The latest such tick.
  [[nodiscard]] Stamp completed() const noexcept { return completed_.get(); }
  /// Whether the host has seen the stream finish all that was queued at a stamp.
  [[nodiscard]] bool has_completed(Stamp stamp) const noexcept { return stamp < completed(); }

  // A *mark* is an event that a call which was given the stream has left on it. Any thread may ask
  // about one or wait for it, and so learn of the stream's work without touching the stream.

  struct Mark {
    StreamPoint point;
    std::shared_ptr<Fence> fence;
  };

  /// Records one on a handle that reaches the stream, which is in no capture. Needs a ContextScope.
  void mark(cudaStream_t handle);
  /// Whether the work of a stamp has completed, or comes before a mark.
  [[nodiscard]] bool has_marked(Stamp stamp) const noexcept {
    return stamp < std::max(marked_.load(std::memory_order_relaxed), completed());
  }
  [[nodiscard]] bool has_unmarked_frees() const noexcept {
    return !has_marked(last_free_.load(std::memory_order_relaxed));
  }
  /// The first that comes after the work of a stamp; it has no fence if there is none.
  [[nodiscard]] Mark mark_after(Stamp stamp) const noexcept;
  /// Completes the marks that the stream has passed.
  void poll() noexcept;

  /// Call when this stream has been made to wait for `point`, which itself came after `earlier`.
  void follow(const StreamPoint& point, const Predecessors& earlier) noexcept;
  [[nodiscard]] Predecessors predecessors() const noexcept;

  [[nodiscard]] UnseenFailures& failures() noexcept { return failures_; }

private:
  friend class StreamState;

  StreamState& state_;
  const std::size_t index_;
  const void* const handle_;
  Context& context_;
  const std::uint64_t serial_;

  std::atomic<Stamp> clock_{no_work + 1};
  Peak completed_{no_work + 1};
  std::atomic<Stamp> last_free_{no_work};
  std::atomic<Stamp> marked_{no_work};  // the latest of marks_

  // The StreamState's, under its lock. CUDA's id cannot be asked for during a capture.
  std::optional<unsigned long long> id_;

  mutable SpinLock<LockRank::innermost_spin> lock_;  // guards the rest
  Predecessors predecessors_;
  UnseenFailures failures_;
  // A host that runs far ahead keeps the oldest ones, and records the last again and again. Their
  // fences are not tied to the clock, since they would then own the life.
  std::array<Mark, 4> marks_{};
};

using LifePtr = std::shared_ptr<StreamLife>;

}  // namespace gpubuf::detail

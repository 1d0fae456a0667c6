// One stream from its creation to its destruction, and how far its work is known to have got.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "base/spin_lock.hpp"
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

  [[nodiscard]] StreamState& state() const noexcept { return state_; }
  [[nodiscard]] Context& context() const noexcept { return context_; }
  /// Only to be shown: the stream may be gone.
  [[nodiscard]] const void* handle() const noexcept { return handle_; }
  /// Never 0, and never reused.
  [[nodiscard]] std::uint64_t serial() const noexcept { return serial_; }

  [[nodiscard]] Stamp now() const noexcept { return clock_.load(); }
  /// Call when a block goes back to a cache in this stream's order. It makes no atomic update.
  [[nodiscard]] Stamp note_free() noexcept {
    has_frees_.store(true, std::memory_order_relaxed);
    return now();
  }
  /// Call before recording or waiting.
  [[nodiscard]] StreamPoint tick() noexcept { return {index_, serial_, ++clock_}; }

  /// Call when the host has seen the stream pass a tick.
  void complete(Stamp tick) noexcept;
  /// The latest such tick.
  [[nodiscard]] Stamp completed() const noexcept { return completed_.load(); }
  /// Whether the host has seen the stream finish all that was queued at a stamp.
  [[nodiscard]] bool has_completed(Stamp stamp) const noexcept { return stamp < completed(); }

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
  std::atomic<Stamp> completed_{no_work + 1};
  std::atomic<bool> has_frees_{false};  // that `parting_` does not cover

  // The StreamState's, under its lock.
  std::optional<unsigned long long> id_;  // CUDA's; it cannot be asked for during a capture
  std::shared_ptr<Fence> parting_;        // recorded when the last user left

  mutable SpinLock<LockRank::predecessors> lock_;
  Predecessors predecessors_;
  UnseenFailures failures_;
};

using LifePtr = std::shared_ptr<StreamLife>;

}  // namespace gpubuf::detail

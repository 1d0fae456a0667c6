// A stream during one library call: its handle, and whether it is being captured.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "order/fence.hpp"
#include "order/stream_state.hpp"

namespace gpubuf::detail {

/// The caller holds a user of the state. Members that call CUDA need a CallScope.
class ActiveStream {
public:
  explicit ActiveStream(StreamState& state, bool seen_live = false)
      : state_(state), status_(seen_live ? CaptureStatus::none : state.capture_status()) {}

  [[nodiscard]] StreamState& state() const noexcept { return state_; }
  [[nodiscard]] Context& context() const noexcept { return state_.context(); }
  [[nodiscard]] cudaStream_t handle() const noexcept { return state_.handle(); }
  [[nodiscard]] CaptureStatus status() const noexcept { return status_; }

  /// Work queued now really runs.
  [[nodiscard]] bool is_live() const noexcept { return status_ == CaptureStatus::none; }
  [[nodiscard]] bool is_capturing() const noexcept { return status_ == CaptureStatus::active; }

  /// Throws unless the stream is live or capturing.
  void require_usable() const;
  /// Throws unless it is live. `what` completes "... cannot be captured".
  void require_live(const char* what) const;

  /// 0 unless capturing.
  [[nodiscard]] std::uint64_t capture_id() const;
  /// Reached when the graph being captured, its clones and its executables are all gone.
  [[nodiscard]] FencePtr graph_fence() const;

  [[nodiscard]] FencePtr record() const;
  /// Makes the stream wait for an event fence, or for nothing if it is null.
  void wait(const FencePtr& fence) const;
  /// Also throws the failure of a dropped transfer. Even when this throws, it has tried again to
  /// see the stream finish.
  void synchronize() const;

private:
  StreamState& state_;
  CaptureStatus status_;
};

/// All that it takes to queue work on a user's stream.
class StreamScope {
public:
  /// Throws unless the stream is live or capturing.
  explicit StreamScope(const Stream& stream);

  [[nodiscard]] const ActiveStream& stream() const noexcept { return stream_; }

private:
  StreamRef state_;
  CallScope scope_;
  ActiveStream stream_;
};

}  // namespace gpubuf::detail

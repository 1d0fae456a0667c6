// What the library knows about a stream.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <gpubuf/stream.hpp>
#include <utility>

#include "base/mutex.hpp"
#include "cuda/context.hpp"
#include "order/fence.hpp"
#include "order/stream_life.hpp"

namespace gpubuf::detail {

enum class CaptureStatus {
  none,
  active,
  invalidated,
  blocked,  ///< the legacy stream, which may not be touched while a blocking stream is captured
};

class StreamRef;

/// Never destroyed. While it has users (buffers, counted handles, calls in progress) its handle is
/// known to be alive; once the last has left, a raw handle is not touched again, and the state may
/// pass to another handle.
class alignas(64) StreamState {
public:
  enum class Kind { raw, owned, legacy, per_thread };

  explicit StreamState(cudaStream_t handle) noexcept;

  /// Null for a raw or empty Stream.
  static StreamState* of(const Stream& stream) noexcept { return stream.state_; }

  /// Dense, for tables.
  [[nodiscard]] std::size_t index() const noexcept { return index_; }

  /// Becomes the first user of a new life. False if there are users still, or if the state has
  /// passed to another handle.
  [[nodiscard]] bool try_open(cudaStream_t handle, Kind kind, Context& context);
  /// Becomes a user of a raw handle, which the caller vouches for. Empty if the state has passed to
  /// another handle. Sets `seen_live` if it had to ask CUDA, and the stream is in no capture.
  [[nodiscard]] StreamRef open_raw(cudaStream_t handle, bool& seen_live);
  /// A hint: it can change at any moment.
  [[nodiscard]] bool has_users() const noexcept {
    return count_of(users_.load(std::memory_order_relaxed)) != 0;
  }

  /// Time passes in *eras*, since opening a stream is too quick to read a clock.
  static void begin_era() noexcept { ++era; }
  /// Whether the library has destroyed its stream, or no user has been seen for a whole era.
  [[nodiscard]] bool is_out_of_use() noexcept;
  /// False if it has users. What its lives left in pools is handled as when CUDA reuses a handle.
  [[nodiscard]] bool try_pass_to(cudaStream_t handle) noexcept;

  // These need a user.

  void retain() noexcept { users_.fetch_add(1, std::memory_order_relaxed); }
  void release() noexcept {
    for (auto users = users_.load(std::memory_order_relaxed); count_of(users) > 1;) {
      if (users_.compare_exchange_weak(users, users - 1, std::memory_order_release)) return;
    }
    release_last();
  }

  [[nodiscard]] Kind kind() const noexcept { return kind_.load(std::memory_order_relaxed); }
  [[nodiscard]] const LifePtr& life() const noexcept { return life_; }
  [[nodiscard]] Context& context() const noexcept { return *context_; }
  [[nodiscard]] const Stream& stream() const noexcept {
    return kind() == Kind::raw ? as_raw_ : as_counted_;
  }
  /// The handle that reaches this stream from the calling thread.
  [[nodiscard]] cudaStream_t handle() const noexcept {
    return own_handle() == cudaStreamPerThread && !on_its_thread() ? cudaStreamLegacy
                                                                   : own_handle();
  }
  [[nodiscard]] CaptureStatus capture_status() const {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const bool is_live = !is_default() &&
                         driver().is_capturing(own_handle(), &status) == CUDA_SUCCESS &&
                         status == CU_STREAM_CAPTURE_STATUS_NONE;
    return is_live ? CaptureStatus::none : capture_status_slow();
  }
  [[nodiscard]] bool is_default() const noexcept {
    return own_handle() == cudaStreamLegacy || own_handle() == cudaStreamPerThread;
  }

  /// False if it is owned already.
  [[nodiscard]] bool take_ownership() noexcept { return kind_.exchange(Kind::owned) == Kind::raw; }

  // CUDA crashes if an event is recorded on a stream while another thread begins or ends a capture
  // there, and asking first does not help. So these three are only for a user's call that names
  // the stream, or a buffer whose home or announced stream it is.

  /// An event after all that is queued now, or null if a capture is in the way.
  [[nodiscard]] FencePtr try_record() const;
  /// Leaves a mark. The stream must be in no capture.
  void mark() const;
  /// Needs no user. An event after all of a life's work, or null if its handle is out of reach.
  [[nodiscard]] FencePtr fence_life(const StreamLife& life);
  /// Keeps the first and the last of those away while the library begins or ends a capture here.
  [[nodiscard]] auto hold_off_records() const { return std::unique_lock(lock_); }

private:
  // The high half of users_ counts the handles that the state has had, so that nobody can become a
  // user of the next one by mistake.
  static constexpr std::uint64_t one_handle = std::uint64_t{1} << 32;
  static std::uint64_t count_of(std::uint64_t users) noexcept { return users % one_handle; }

  void note_use() noexcept {
    used_in_.store(era.load(std::memory_order_relaxed), std::memory_order_relaxed);
  }
  [[nodiscard]] bool try_retain(cudaStream_t handle) noexcept;
  [[nodiscard]] cudaStream_t own_handle() const noexcept {
    return handle_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] CaptureStatus capture_status_slow() const;
  [[nodiscard]] bool on_its_thread() const noexcept;
  void begin_life(Context& context);
  void release_last() noexcept;
  void close(Context::Status status);
  void close_later();
  [[nodiscard]] FencePtr record_unless_captured() const;

  static inline constinit std::atomic<std::uint32_t> era{0};

  // What a warm allocation touches comes first, in one cache line.
  std::atomic<std::uint64_t> users_{0};  // goes to and from 0 under lock_ only
  std::atomic<cudaStream_t> handle_;     // changes only while there is no user
  const std::size_t index_;
  std::atomic<Kind> kind_{Kind::raw};
  std::atomic<std::uint32_t> used_in_{era.load()};
  // These three change only while there is no user.
  Context* context_ = nullptr;
  LifePtr life_;
  std::uint64_t thread_ = 0;

  mutable Mutex<LockRank::stream> lock_;  // while it is held, the last user cannot leave
  Stream as_raw_;
  Stream as_counted_;  // holds no count itself
};

/// One user of a StreamState.
class StreamRef {
public:
  StreamRef() noexcept = default;
  explicit StreamRef(StreamState& state) noexcept : state_(&state) { state.retain(); }
  /// Takes over a count that the caller holds.
  static StreamRef adopt(StreamState* state) noexcept {
    StreamRef result;
    result.state_ = state;
    return result;
  }
  StreamRef(const StreamRef& other) noexcept : state_(other.state_) {
    if (state_ != nullptr) state_->retain();
  }
  StreamRef(StreamRef&& other) noexcept : state_(other.detach()) {}
  StreamRef& operator=(StreamRef other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  ~StreamRef() {
    if (state_ != nullptr) state_->release();
  }

  StreamState* detach() noexcept { return std::exchange(state_, nullptr); }
  StreamState& operator*() const noexcept { return *state_; }
  StreamState* operator->() const noexcept { return state_; }
  explicit operator bool() const noexcept { return state_ != nullptr; }

private:
  StreamState* state_ = nullptr;
};

}  // namespace gpubuf::detail

// One library call on a stream, and the protection of the memory that it touches.
#pragma once

#include <gpubuf/stream.hpp>
#include <vector>

#include "lifetime/record.hpp"
#include "order/active_stream.hpp"

namespace gpubuf::detail {

/// Call touch() for each piece of memory, then queue the work. The destructor leaves one event
/// with all of them, also when the work was only partly queued.
class StreamCall {
public:
  /// Throws unless the stream is live or capturing.
  explicit StreamCall(const Stream& stream);
  StreamCall(const StreamCall&) = delete;
  StreamCall& operator=(const StreamCall&) = delete;
  ~StreamCall();

  [[nodiscard]] const ActiveStream& stream() const noexcept { return stream_; }
  [[nodiscard]] cudaStream_t handle() const noexcept { return stream_.handle(); }
  [[nodiscard]] int device() const noexcept { return stream_.context().device(); }

  /// Makes the stream wait until the memory is ready. Null is borrowed memory.
  void touch(AllocationRecord* record) {
    if (record != nullptr && (record->home != &*state_ || !stream_.is_live())) touch_away(*record);
  }

  /// Waits for the stream, after which there is nothing left to protect.
  void finish();

  void open_use(AllocationRecord& record);
  void close_use(AllocationRecord& record);

private:
  void touch_away(AllocationRecord& record);
  /// The stream's entry, made ready; null at home.
  Use* enter(AllocationRecord& record, UseSet& uses);
  void await_ready(const AllocationRecord& record, UseSet& uses, Use& use);
  void leave_fence() noexcept;

  StreamRef state_;
  CallScope scope_;
  ActiveStream stream_;
  FencePtr graph_;
  FencePtr fence_;
  std::vector<UseSet*> touched_;
  bool finished_ = false;
};

}  // namespace gpubuf::detail

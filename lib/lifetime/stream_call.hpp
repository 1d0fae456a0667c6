// One library call on a stream, and the protection of the memory that it touches.
#pragma once

#include <gpubuf/stream.hpp>
#include <vector>

#include "lifetime/record.hpp"
#include "lifetime/sleepers.hpp"
#include "order/active_stream.hpp"

namespace gpubuf::detail {

/// Call touch() for each piece of memory, then queue the work. The destructor leaves one event
/// with all of them, also when the work was only partly queued.
class StreamCall : public StreamScope {
public:
  using StreamScope::StreamScope;
  ~StreamCall();

  [[nodiscard]] cudaStream_t handle() const noexcept { return stream().handle(); }
  [[nodiscard]] int device() const noexcept { return stream().context().device(); }

  /// Makes the stream wait until the memory is ready. Null is borrowed memory.
  void touch(AllocationRecord* record) {
    if (record == nullptr) return;
    Sleeper::require_awake(record->data);
    if (record->home != &stream().state() || !stream().is_live()) touch_away(*record);
  }

  /// Waits for the stream, after which there is nothing left to protect.
  void finish();

  void open_use(AllocationRecord& record);
  void close_use(AllocationRecord& record);

private:
  void touch_away(AllocationRecord& record);
  void touch_in_graph(const AllocationRecord& record, UseSet& uses);
  void leave_fence() noexcept;

  FencePtr graph_;
  FencePtr fence_;
  std::vector<UseSet*> touched_;
  bool finished_ = false;
};

}  // namespace gpubuf::detail

#include "lifetime/stream_call.hpp"

#include "observe/hooks.hpp"
#include "order/capture.hpp"

namespace gpubuf::detail {

StreamCall::~StreamCall() {
  if (!touched_.empty()) leave_fence();
}

void StreamCall::finish() {
  stream().synchronize();
  finished_ = true;
}

void StreamCall::touch_away(AllocationRecord& record) {
  // The quarantine waits for all work but a graph's, so such a block needs no event.
  if (record.home == nullptr && stream().is_live() &&
      static_cast<PoolBlock&>(record).is_of(BlockOwner::Kind::quarantined_heap))
    return;
  UseSet& uses = record.need_uses();
  if (!touched_.empty() && touched_.back() == &uses) return;
  const bool at_home = record.home == &stream().state();
  if (record.home != nullptr) {
    if (hooks_on() && !at_home) {
      on_other_stream(record.data, record.bytes, record.home->handle(), handle());
    }
    record.home->context().require_alive();
  }
  if (stream().is_capturing()) touch_in_graph(record, uses);
  if (at_home) return;
  if (!fence_) fence_ = Fence::event(stream().context());
  if (touched_.size() == touched_.capacity()) touched_.reserve(2 * touched_.size() + 2);
  uses.begin_call(record, stream());
  touched_.push_back(&uses);
}

void StreamCall::touch_in_graph(const AllocationRecord& record, UseSet& uses) {
  if (!graph_) graph_ = stream().graph_fence();
  uses.add_graph(graph_);
  Capture& graph = Capture::of(graph_);
  StreamState* const home = record.home;
  if (record.capture == graph.id() || home == nullptr ||
      home->capture_status() == CaptureStatus::none)
    return graph.note_touch(record.data);
  const ContextScope scope(home->context().handle());
  if (ActiveStream(*home).capture_id() == graph.id())
    return graph.note_touch(record.data, home->life());
  const bool is_ready = home->life()->has_completed(record.ready_stamp);
  graph.note_touch(record.data, nullptr, is_ready ? nullptr : &home->context());
}

void StreamCall::leave_fence() noexcept {
  StreamState& state = stream().state();
  const bool recorded = !finished_ && retry_or_report([&] {
    fence_->record(handle(), state.life(), stream().capture_id());
  });
  const bool is_lost =
      !finished_ && !recorded &&
      (!stream().is_live() || consume_error(cudaStreamSynchronize(handle())) != cudaSuccess);
  for (UseSet* const uses : touched_) {
    if (is_lost) retry_or_report([&] { uses->lose_track_of(state); });
    uses->end_call(stream(), recorded ? fence_ : nullptr);
  }
}

void StreamCall::open_use(AllocationRecord& record) {
  touch(&record);
  if (record.home == &stream().state()) return;
  record.need_uses().open(stream());
  finished_ = true;  // the event comes when the use is closed
}

void StreamCall::close_use(AllocationRecord& record) {
  touch(&record);
  if (record.home != &stream().state()) record.need_uses().close(stream());
}

}  // namespace gpubuf::detail

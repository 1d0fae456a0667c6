#include "lifetime/stream_call.hpp"

#include <stdexcept>

#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "observe/hooks.hpp"
#include "order/stream_table.hpp"

namespace gpubuf::detail {

StreamCall::StreamCall(const Stream& stream)
    : state_(resolve(stream)), scope_(state_->context()), stream_(*state_) {
  stream_.require_usable();
}

StreamCall::~StreamCall() {
  if (!touched_.empty()) leave_fence();
}

void StreamCall::finish() {
  stream_.synchronize();
  finished_ = true;
}

Use* StreamCall::enter(AllocationRecord& record, UseSet& uses) {
  if (record.home != nullptr) record.home->context().require_alive();
  if (stream_.is_capturing()) {
    if (!graph_) graph_ = stream_.graph_fence();
    uses.add_graph(graph_);
  }
  if (record.home == &*state_) return nullptr;
  Use& use = uses.of(*state_);
  if (record.home != nullptr && !use.saw_ready) await_ready(record, uses, use);
  return &use;
}

// The home is fenced only now, so that allocating needs no event. That waits for more than the
// memory's earlier owner, which is why it is done once.
void StreamCall::await_ready(const AllocationRecord& record, UseSet& uses, Use& use) {
  StreamState& home = *record.home;
  if (!uses.ready) uses.ready = home.try_record();
  if (uses.ready) {
    stream_.wait(uses.ready);
    use.saw_ready = stream_.is_live();
    return;
  }
  if (stream_.is_capturing()) {
    // What the home ran before its capture is for whoever launches the graph to wait for.
    const CallScope scope(home.context());
    const ActiveStream captured_home(home);
    const bool first = !use.captured || use.captured->capture() != record.capture;
    if (first && record.capture != 0 && record.capture == captured_home.capture_id()) {
      const FencePtr made = captured_home.record();
      const ContextScope own(stream_.context().handle());
      if (record.capture == stream_.capture_id()) stream_.wait(made);
    }
  } else if (!home.life()->has_completed(record.ready_stamp)) {
    throw std::invalid_argument(formatted(
        "gpubuf: stream {} cannot wait for {} bytes to be ready while a capture is in the way of "
        "their home stream; call use_on, or synchronize the home, before the capture",
        printable(handle()), record.bytes));
  }
}

void StreamCall::touch_away(AllocationRecord& record) {
  UseSet& uses = record.need_uses();
  if (!touched_.empty() && touched_.back() == &uses) return;
  if (hooks_on() && record.home != nullptr && record.home != &*state_) {
    on_other_stream(record.data, record.bytes, record.home->handle(), handle());
  }
  const std::lock_guard lock(uses.mutex);
  Use* const use = enter(record, uses);
  if (use == nullptr) return;
  if (!fence_) fence_ = Fence::event(stream_.context());
  touched_.push_back(&uses);
  ++use->calls;
}

void StreamCall::leave_fence() noexcept {
  // Taken after the work and before the event, so a higher number's event covers a lower's work.
  const std::uint64_t order = finished_ ? 0 : ++state_->life()->clock;
  const bool recorded =
      !finished_ && retry_or_report([&] { fence_->record(handle(), stream_.capture_id()); });
  if (!finished_ && !recorded && stream_.is_live()) consume_error(cudaStreamSynchronize(handle()));
  for (UseSet* const uses : touched_) {
    const std::lock_guard lock(uses->mutex);
    Use& use = uses->of(*state_);
    --use.calls;
    if (!recorded || order < use.order) continue;
    use.order = order;
    (stream_.is_live() ? use.fence : use.captured) = fence_;
  }
}

void StreamCall::open_use(AllocationRecord& record) {
  touch(&record);
  if (record.home == &*state_) return;
  UseSet& uses = record.need_uses();
  const std::lock_guard lock(uses.mutex);
  Use& use = uses.of(*state_);
  use.open = state_;
  use.opened_live |= stream_.is_live();
  finished_ = true;  // the event comes when the use is closed
}

void StreamCall::close_use(AllocationRecord& record) {
  touch(&record);
  if (record.home == &*state_) return;
  UseSet& uses = record.need_uses();
  const std::lock_guard lock(uses.mutex);
  Use& use = uses.of(*state_);
  // An event in the capture says nothing of the work that was announced before it.
  if (stream_.is_capturing() && use.open && use.opened_live)
    uses.late.push_back(LateStream::of(*state_));
  use.open = {};
  use.opened_live = false;
}

}  // namespace gpubuf::detail

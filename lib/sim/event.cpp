#include "sim/event.hpp"

#include "sim/capture.hpp"
#include "sim/device.hpp"
#include "sim/handles.hpp"

namespace gpubuf::sim::detail {
namespace {

auto& events() { return immortal<HandleTable<cudaEvent_t, Event>>(); }

void mark(Event& event, const Stream& stream) {
  event.recorded = true;
  event.marker = stream.captured.capture ? Marker{} : stream.head;
  event.captured = stream.captured;
}

}  // namespace

cudaEvent_t create_event() {
  const int device = current_device();
  const cudaEvent_t handle = events().add(std::make_shared<Event>(Event{.device = device}));
  ++device_at(device).usage.live_events;
  return handle;
}

void destroy_event(cudaEvent_t handle) {
  --device_at(find_event(handle)->device).usage.live_events;
  events().live.erase(handle);
}

void destroy_events(int device) {
  std::erase_if(events().live, [&](const auto& entry) { return entry.second->device == device; });
  device_at(device).usage.live_events = 0;
}

std::shared_ptr<Event> find_event(cudaEvent_t handle) {
  auto event = events().find(handle, "event");
  require_healthy(event->device);
  return event;
}

std::shared_ptr<Event> find_event_for_host(cudaEvent_t handle) {
  auto event = find_event(handle);
  if (const auto& capture = event->captured.capture) {
    require(!capture->ended, cudaErrorCapturedEvent);
    spoil(*capture, "the event was recorded in it", cudaErrorCapturedEvent);
  }
  forbid_unsafe_call();
  return event;
}

void record_event(cudaEvent_t handle, cudaStream_t stream_handle, unsigned flags) {
  require((flags & ~unsigned{cudaEventRecordExternal}) == 0);
  const auto stream = touch_stream(stream_handle);
  const auto event = find_event(handle);
  if (event->device != stream->device) {
    refuse(ViolationKind::wrong_device,
           "the event belongs to device " + std::to_string(event->device) +
               " and the stream to device " + std::to_string(stream->device),
           cudaErrorInvalidResourceHandle);
  }
  if (flags == cudaEventRecordExternal) {
    require(is_capturing(*stream), cudaErrorIllegalState);
    stream->captured.capture->graph->has_event_nodes = true;
    add_node(*stream, [handle](Stream& lane) { mark(*find_event(handle), lane); });
    return;
  }
  if (is_capturing(*stream)) return mark(*event, *stream);
  const Marker head = stream->head;
  order_implicitly(*stream);
  mark(*event, *stream);
  // The event comes after the legacy stream's work, but it queues nothing that the stream waits
  // for.
  if (stream->kind == Stream::Kind::blocking) stream->head = head;
}

void wait_for_event(cudaStream_t stream_handle, cudaEvent_t handle, unsigned flags) {
  require((flags & ~unsigned{cudaEventWaitExternal}) == 0);
  const auto stream = touch_stream(stream_handle);
  const auto event = find_event(handle);
  if (flags == cudaEventWaitExternal) {
    require(is_capturing(*stream), cudaErrorIllegalState);
    stream->captured.capture->graph->has_event_nodes = true;
    add_node(*stream, [handle](Stream& lane) { join(lane, find_event(handle)->marker); });
  } else if (event->captured.capture) {
    join_capture(stream, event->captured);
  } else if (!is_capturing(*stream)) {
    order_implicitly(*stream);
    join(*stream, event->marker);
  } else if (event->recorded) {
    spoil(*stream->captured.capture, "the event was recorded outside it",
          cudaErrorStreamCaptureIsolation);
  }
}

}  // namespace gpubuf::sim::detail

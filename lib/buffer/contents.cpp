// What an owner does to its elements and its home, under every policy.
#include <gpubuf/debug.hpp>
#include <gpubuf/owning_buffer.hpp>

#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "cuda/pointers.hpp"
#include "lifetime/stream_call.hpp"
#include "observe/hooks.hpp"

namespace gpubuf::detail {

void throw_no_home(const char* call) {
  refuse(
      "{} needs a home stream, which a buffer lacks that is default-constructed, moved from or "
      "reset; make an empty one with DeviceBuffer<T>(0, stream)",
      call);
}

std::size_t capacity_bytes(const Ticket& ticket) noexcept {
  return ticket.record != nullptr ? ticket.record->bytes : 0;
}

void copy_contents(const Ticket& source, const Ticket& destination, std::size_t bytes) {
  if (bytes == 0) return;
  StreamCall call(home_stream(source));
  if (UseSet* const uses = source.record->uses.load())
    uses->order_before(call.stream(), "resize or clone");
  call.touch(source.record);
  call.touch(destination.record);
  queue_memcpy(destination.record->data, source.record->data, bytes, call.handle());
}

void hand_on_announcements(const Ticket& source, const Ticket& destination) {
  announce_again(*source.record, *destination.record);
}

void finish_if_managed(const void* data, const Stream& stream) {
  if (data == nullptr) return;
  const StreamScope scope(stream);
  if (scope.stream().is_live() && pointer_info(data).kind == PointerKind::managed)
    scope.stream().synchronize();
}

void resize_within(const Ticket& ticket, std::size_t old_bytes, std::size_t bytes) {
  refuse_if_forked();
  AllocationRecord& record = *ticket.record;
  Sleeper::require_awake(record.data);
  if (bytes == old_bytes) return;
  if (UseSet* const uses = record.uses.load())
    uses->order_before(StreamScope(record.home->stream()).stream(), "resize");
  if (bytes > old_bytes) return poison_new_elements(ticket, old_bytes, bytes);
  // What grows back is new memory to other streams, which the old elements' work must be done with.
  record.ready_stamp = record.home->life()->now();
  renew_uses(record);
}

void poison_new_elements(const Ticket& ticket, std::size_t old_bytes, std::size_t bytes) noexcept {
  if (!hooks_on() || !poisoning()) return;
  run_or_report([&] {
    const StreamScope home(home_stream(ticket));
    if (!home.stream().is_live()) return;
    queue_memset(static_cast<std::byte*>(ticket.record->data) + old_bytes, poison_new,
                 bytes - old_bytes, home.stream().handle());
    renew_uses(*ticket.record);
  });
}

void set_home(const Ticket& ticket, const Stream& stream) {
  AllocationRecord& record = *ticket.record;
  StreamRef home;
  {
    StreamCall call(stream);
    const ActiveStream& next = call.stream();
    if (&next.state() == record.home) return;
    refuse_if(call.device() != ticket.device,
              "a buffer on device {} cannot have a stream of device {} as its home", ticket.device,
              call.device());
    record.home->context().require_alive();
    // An event in a capture says nothing of the work that came before it.
    const ActiveStream previous(*record.home);
    if (record.capture == 0 || previous.capture_id() != record.capture ||
        next.capture_id() != record.capture) {
      for (const ActiveStream* const each : {&previous, &next})
        each->require_live("set_stream on a buffer from outside the capture");
    }
    next.wait(previous.record());
    if (record.uses.load() != nullptr) call.close_use(record);  // a home needs no announcement
    home = StreamRef(next.state());
  }
  record.ready_stamp = home->life()->now();
  const StreamRef old = StreamRef::adopt(std::exchange(record.home, home.detach()));
}

}  // namespace gpubuf::detail

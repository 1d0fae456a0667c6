#include "lifetime/record.hpp"

#include <memory>
#include <stdexcept>

#include "lifetime/stream_call.hpp"

namespace gpubuf::detail {

UseSet& AllocationRecord::need_uses() {
  UseSet* present = uses.load();
  if (present != nullptr) return *present;
  auto made = std::make_unique<UseSet>();
  return uses.compare_exchange_strong(present, made.get()) ? *made.release() : *present;
}

void announce_again(const AllocationRecord& from, AllocationRecord& to) {
  UseSet* const uses = from.uses.load();
  if (uses == nullptr) return;
  for (const StreamRef& stream : uses->announced()) {
    if (!stream->context().alive()) continue;
    StreamCall call(stream->stream());
    // A stream that really runs cannot wait for a home that is being captured.
    const bool can_wait = !call.stream().is_live() || ActiveStream(*to.home).is_live();
    can_wait ? call.open_use(to) : to.need_uses().open(call.stream());
  }
}

void renew_uses(AllocationRecord& record) noexcept {
  UseSet* const uses = record.uses.load();
  if (uses == nullptr) return;
  uses->forget_readiness();
  retry_or_report([&] { announce_again(record, record); });
}

void throw_ended_view() {
  throw std::invalid_argument(
      "gpubuf: this view has ended: its owner was resized, reset, released, assigned to or "
      "destroyed");
}

void use_on(const Ticket& ticket, const Stream& stream) {
  check_ticket(ticket);
  if (ticket.record != nullptr) StreamCall(stream).open_use(*ticket.record);
}

void done_on(const Ticket& ticket, const Stream& stream) {
  check_ticket(ticket);
  if (ticket.record != nullptr) StreamCall(stream).close_use(*ticket.record);
}

const Stream& home_stream(const Ticket& ticket) noexcept {
  static const Stream none;
  return ticket.record != nullptr ? ticket.record->home->stream() : none;
}

void end_views(Ticket& ticket) noexcept {
  if (ticket.record == nullptr) return;
  ticket.record->end_views();
  ticket = ticket.record->ticket();
}

}  // namespace gpubuf::detail

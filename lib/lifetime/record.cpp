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

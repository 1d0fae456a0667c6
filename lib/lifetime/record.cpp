#include "lifetime/record.hpp"

#include <algorithm>
#include <memory>
#include <stdexcept>

#include "lifetime/stream_call.hpp"

namespace gpubuf::detail {

Use& UseSet::of(const StreamState& stream) {
  const std::uint64_t life = stream.life()->serial;
  const auto found = std::ranges::find(streams, life, &Use::life);
  if (found != streams.end()) return *found;
  // A long-lived buffer may meet any number of short-lived streams.
  constexpr std::size_t worth_pruning = 8;
  if (streams.size() >= worth_pruning && streams.size() == streams.capacity()) {
    const bool in_graph = !std::ranges::all_of(graphs, &Fence::known_reached);
    std::erase_if(streams, [&](const Use& use) {
      return !use.open && use.calls == 0 && !(use.captured && in_graph) &&
             (!use.fence || use.fence->reached());
    });
  }
  Use& use = streams.emplace_back();
  use.life = life;
  return use;
}

void UseSet::add_graph(FencePtr graph) {
  if (std::ranges::find(graphs, graph) != graphs.end()) return;
  std::erase_if(graphs, [](const FencePtr& old) { return old->known_reached(); });
  graphs.push_back(std::move(graph));
}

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

bool wait_for_uses(UseSet& uses, const ActiveStream& home) {
  const std::uint64_t capture = home.capture_id();
  bool complete = uses.late.empty();
  for (const Use& use : uses.streams) {
    home.wait(use.fence);
    if (use.captured && use.captured->capture() == capture) home.wait(use.captured);
    if (!use.open || !use.open->context().alive()) continue;
    FencePtr now;
    {
      const ContextScope scope(use.open->context().handle());
      const ActiveStream other(*use.open);
      if (other.is_live()) now = use.open->try_record();
      if (other.is_capturing() && other.capture_id() == capture) now = other.record();
      complete &= now && (other.is_live() || !use.opened_live);
    }
    home.wait(now);
  }
  return complete;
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

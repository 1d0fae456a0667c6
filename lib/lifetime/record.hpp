// The library's record of one allocation, and of the streams and graphs that use it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <gpubuf/detail/ticket.hpp>
#include <mutex>
#include <vector>

#include "order/active_stream.hpp"
#include "order/deferred.hpp"
#include "order/fence.hpp"
#include "order/stream_state.hpp"

namespace gpubuf::detail {

/// What one stream other than the home has queued on the memory.
struct Use {
  std::uint64_t life = 0;
  StreamRef open;           // between use_on and done_on
  FencePtr fence;           // after the last library call, or done_on
  FencePtr captured;        // the same, inside a capture
  std::uint64_t order = 0;  // of the call that set either, since calls can finish out of order
  unsigned calls = 0;       // in progress; they will write to this entry
  bool saw_ready = false;
  bool opened_live = false;  // outside a capture, so real work may be queued behind `open`
};

/// Made on first need, so that a buffer that stays at home costs nothing.
struct UseSet {
  std::mutex mutex;
  FencePtr ready;  // recorded on the home stream when another first needed the memory
  std::vector<Use> streams;
  std::vector<FencePtr> graphs;
  std::vector<LateStream> late;

  Use& of(const StreamState& stream);
  void add_graph(FencePtr graph);
};

/// Lives in memory that is never freed or put to another use; see Ticket.
struct AllocationRecord {
  std::atomic<std::uint32_t> generation{0};
  std::atomic<UseSet*> uses{nullptr};
  StreamState* home = nullptr;  // holds one user; null for pinned and bare memory
  void* data = nullptr;
  std::size_t bytes = 0;
  std::uint64_t ready_stamp = 0;  // once this is completed on the home, no earlier owner has work
  std::uint64_t capture = 0;      // the one that it was made in, or 0

  UseSet& need_uses();

  [[nodiscard]] Ticket ticket() noexcept {
    return {this, generation.load(std::memory_order_relaxed), home->context().device()};
  }
  /// Only the owner calls this.
  void end_views() noexcept {
    generation.store(generation.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
};

[[noreturn]] void throw_ended_view();

/// Throws if the ticket is that of an ended view.
inline void check_ticket(const Ticket& ticket) {
  if (ticket.record != nullptr &&
      ticket.record->generation.load(std::memory_order_relaxed) != ticket.generation) {
    throw_ended_view();
  }
}

/// Makes `home` wait for the work that other streams have queued on the memory so far. Returns
/// false if some of that is out of its reach, behind a capture. Needs a CallScope.
bool wait_for_uses(UseSet& uses, const ActiveStream& home);

}  // namespace gpubuf::detail

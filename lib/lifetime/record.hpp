// The library's record of one allocation, and the node of a pool's heap that holds one.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <gpubuf/detail/ticket.hpp>

#include "base/text.hpp"
#include "heap/heap.hpp"
#include "lifetime/use_set.hpp"
#include "order/stream_state.hpp"

namespace gpubuf::detail {

/// Lives in memory that is never freed or put to another use; see Ticket.
struct AllocationRecord {
  std::atomic<std::uint32_t> generation{0};
  std::uint32_t label = 0;  // that of the thread that allocated it; 0 is none
  std::atomic<UseSet*> uses{nullptr};
  StreamState* home = nullptr;  // holds one user; null for pinned and bare memory
  void* data = nullptr;
  std::size_t bytes = 0;
  Stamp ready_stamp = no_work;  // once the home has completed this, no earlier owner has work
  std::uint64_t capture = 0;    // the one that it was made in, or 0

  UseSet& need_uses();

  [[nodiscard]] Ticket ticket() noexcept {
    return {this, generation.load(std::memory_order_relaxed), home->context().device()};
  }
  /// Only the owner calls this.
  void end_views() noexcept {
    generation.store(generation.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
};

/// Calls use_on on `to` for each stream that is announced on `from`.
void announce_again(const AllocationRecord& from, AllocationRecord& to);
/// After a resize in place. Other streams wait for the home again: announced ones now, and the rest
/// at their next call.
void renew_uses(AllocationRecord& record) noexcept;

/// Throws if the ticket is that of an ended view.
inline void check_ticket(const Ticket& ticket) {
  refuse_if(
      ticket.record != nullptr &&
          ticket.record->generation.load(std::memory_order_relaxed) != ticket.generation,
      "this view has ended: its owner was resized, reset, released, assigned to or destroyed");
}

class Arena;

/// What a block goes back to.
struct BlockOwner {
  enum class Kind { arena, shared_range, space_owner, pinned_heap, quarantined_heap };
  const Kind kind;
};

/// Two cache lines that the CPU fetches together. Merging with a neighbour touches only its first.
struct alignas(128) PoolBlock : heap::Block, AllocationRecord {
  Arena* arena = nullptr;  // the one that counts it; means nothing in a pinned pool
  BlockOwner* owner = nullptr;

  [[nodiscard]] bool is_of(BlockOwner::Kind kind) const noexcept { return owner->kind == kind; }
};
static_assert(sizeof(PoolBlock) == 128);

heap::BlockSource& pool_blocks();

/// Throws unless a pool could hand out this size and alignment.
void check_request(std::size_t bytes, std::size_t alignment);

/// How much a free range must have to hold a block, wherever it starts.
constexpr std::size_t room_for(std::size_t size, std::size_t alignment) noexcept {
  return alignment > heap::granule ? size + alignment : size;
}

}  // namespace gpubuf::detail

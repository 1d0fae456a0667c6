// The node of a pool's heap, which is also the record of the allocation that it stands for.
#pragma once

#include <cstddef>
#include <cstdint>

#include "heap/heap.hpp"
#include "lifetime/record.hpp"

namespace gpubuf::detail {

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

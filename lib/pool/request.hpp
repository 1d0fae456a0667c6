// One allocation, as the parts of a device pool see it.
#pragma once

#include <cstddef>

#include "base/bytes.hpp"
#include "lifetime/pool_block.hpp"
#include "pages/page_source.hpp"

namespace gpubuf::detail {

/// Smaller blocks are kept together, apart from larger ones, whose holes they would otherwise keep
/// from merging: among 1,000 churning blocks that reserves 4% less.
inline constexpr std::size_t smallest_large_block = 1 * mib;

struct Request {
  std::size_t bytes;      // as asked for
  std::size_t size;       // as a heap sees it
  std::size_t alignment;  // 1 if block_unit is enough
  bool is_bare = false;

  [[nodiscard]] bool is_large() const noexcept { return size >= smallest_large_block; }
  /// How much a free range must have to hold the block, wherever it starts.
  [[nodiscard]] std::size_t room() const noexcept { return room_for(size, alignment); }
};

/// A request for pages at given addresses. Idle pages are moved there before new ones are made.
struct Extension {
  Placement place;
  std::size_t least;
  std::size_t most;  // if the limit allows; moved pages can go up to a page beyond either
  /// An arena whose free space is to be used even if its stream seems to need it.
  Arena* donor = nullptr;
  heap::Bundle grown{};  // the result, which is one range
};

}  // namespace gpubuf::detail

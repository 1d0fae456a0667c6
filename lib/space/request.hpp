// One allocation, as the parts of a device pool see it.
#pragma once

#include <cstddef>

#include "heap/bundle.hpp"
#include "lifetime/record.hpp"
#include "observe/labels.hpp"
#include "pages/page_mapper.hpp"
#include "space/tuning.hpp"

namespace gpubuf::detail {

using Search = heap::Heap::Search;

struct Request {
  std::size_t bytes;      // as asked for
  std::size_t size;       // as a heap sees it
  std::size_t alignment;  // 1 if block_unit is enough
  bool is_bare = false;

  [[nodiscard]] bool is_large() const noexcept { return size >= tuning::smallest_large_block; }
  /// How much a free range must have to hold the block, wherever it starts.
  [[nodiscard]] std::size_t room() const noexcept { return room_for(size, alignment); }
};

/// Completes a new block's record, but for its home.
inline void begin_record(PoolBlock& block, const Request& request, Arena& arena,
                         BlockOwner& owner) noexcept {
  block.arena = &arena;
  block.owner = &owner;
  block.data = request.size == 0 ? nullptr : to_pointer(block.address);
  block.bytes = request.bytes;
  block.capture = 0;
  set_label(block.label);
}

/// A request for pages at given addresses.
struct Extension {
  Placement place;
  std::size_t least;
  std::size_t most;      // if the limit allows
  heap::Bundle grown{};  // the result, which is one range
};

}  // namespace gpubuf::detail

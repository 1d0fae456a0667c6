// The free space that captures take their temporaries from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "graph/capture_order.hpp"

namespace gpubuf::detail {

/// Where free space was last used.
struct LastUse {
  std::uint64_t capture;
  std::optional<Frontier> nodes;        // if they are not known, that capture cannot have it again
  std::vector<cudaGraphNode_t> tips{};  // the last of those
  std::uint64_t stream = 0;             // the serial of the only one that used it, or 0
};
using LastUsePtr = std::shared_ptr<const LastUse>;  // null for space that was never used

/// The place in a capture where an allocation is made.
struct CapturePlace {
  std::uint64_t capture;
  CaptureOrder* order;
  std::uint64_t stream;
  cudaStream_t handle;  // a raw stream has a new serial at each call
  std::vector<cudaGraphNode_t> tips;
  Frontier ancestors;
  bool follows_other_captures = true;  // whether it may have what they have freed
  bool takes_unused = true;

  [[nodiscard]] bool follows(const LastUsePtr& use) const noexcept {
    if (!use) return takes_unused;
    if (use->capture != capture) return follows_other_captures;
    return use->nodes && ancestors.covers(*use->nodes) &&
           (use->stream == stream || !order->may_outlast_children(use->tips));
  }
};

/// Where a block has been put.
struct Spot {
  std::uintptr_t address = 0;
  bool overlaps_temporary = false;  // of the same capture
};

/// A *hole* is as much free space as lies side by side. It is made of *pieces*, each with a last
/// use of its own, so that what one branch of a graph frees does not keep another from the rest.
/// Not thread-safe. A member that throws, for want of host memory, may have lost some free space.
class GraphHoles {
public:
  /// Free space never merges across a border.
  void add_border(std::uintptr_t address) { borders_.insert(address); }
  void add(std::uintptr_t address, std::size_t size, LastUsePtr use);

  /// From about the smallest hole that will do. The one that ends at `open_end`, where space was
  /// last added, is always tried, and last: so a capture's layout does not depend on how much
  /// others have made the space grow.
  [[nodiscard]] std::optional<Spot> take(std::size_t size, std::size_t alignment,
                                         const CapturePlace& place, std::uintptr_t open_end);
  /// How much that `place` could have lies just below `end`.
  [[nodiscard]] std::size_t room_below(std::uintptr_t end, const CapturePlace& place) const;

private:
  struct Piece {
    std::size_t size;
    LastUsePtr use;
  };
  using Pieces = std::map<std::uintptr_t, Piece>;
  using Holes = std::map<std::uintptr_t, std::uintptr_t>;  // from its end to its start

  [[nodiscard]] std::optional<Spot> take_from(Holes::iterator hole, std::size_t size,
                                              std::size_t alignment, const CapturePlace& place);
  void cut_out(Holes::iterator hole, std::uintptr_t address, std::size_t size);
  void coarsen(Pieces::iterator first, Pieces::iterator last, const CapturePlace& place);
  Pieces::iterator split_at(std::uintptr_t address);
  void add_hole(std::uintptr_t start, std::uintptr_t end);
  void remove_hole(Holes::iterator hole) noexcept;

  Pieces pieces_;  // those that are in no hole are lost
  Holes holes_;
  std::set<std::pair<std::size_t, std::uintptr_t>> by_size_;  // with the hole's end
  std::set<std::uintptr_t> borders_;
};

}  // namespace gpubuf::detail

// What must be over before memory is idle.
#pragma once

#include <algorithm>
#include <vector>

#include "order/fence.hpp"
#include "order/stream_state.hpp"

namespace gpubuf::detail {

struct Prerequisites {
  std::vector<FencePtr> fences;
  /// The devices of streams that could not be given an event, because of a capture or a CUDA
  /// callback. A barrier on each stands in, once `fences` are reached.
  std::vector<Context*> barriers;
  /// A stream that only the library still has. Its capture must have ended.
  StreamRef capturing{};

  /// Such a wait can last as long as the program likes.
  [[nodiscard]] bool waits_for_graph() const noexcept {
    return std::ranges::any_of(fences, [](const FencePtr& fence) {
      return fence->kind() == Fence::Kind::graph && !fence->known_reached();
    });
  }
  /// Then polling is all that it takes.
  [[nodiscard]] bool only_events() const noexcept { return barriers.empty() && !waits_for_graph(); }
};

}  // namespace gpubuf::detail

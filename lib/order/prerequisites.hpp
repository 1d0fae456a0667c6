// What must be over before memory is idle.
#pragma once

#include <algorithm>
#include <vector>

#include "order/fence.hpp"
#include "order/stream_state.hpp"

namespace gpubuf::detail {

/// A stream whose earlier work could not be fenced, because of a capture or a CUDA callback.
struct LateStream {
  Context* context;
  StreamRef stream;  // empty if its handle cannot be trusted later: a device barrier stands in

  static LateStream of(StreamState& state) noexcept {
    return {&state.context(),
            state.kind() == StreamState::Kind::owned ? StreamRef(state) : StreamRef()};
  }
};

struct Prerequisites {
  std::vector<FencePtr> fences;
  std::vector<LateStream> late;  // fenced once `fences` are reached

  /// Such a wait can last as long as the program likes.
  [[nodiscard]] bool waits_for_graph() const noexcept {
    return std::ranges::any_of(fences, [](const FencePtr& fence) {
      return fence->kind() == Fence::Kind::graph && !fence->known_reached();
    });
  }
  [[nodiscard]] bool needs_barrier() const noexcept {
    return std::ranges::any_of(late, [](const LateStream& each) { return !each.stream; });
  }
  /// Then polling is all that it takes.
  [[nodiscard]] bool only_events() const noexcept { return late.empty() && !waits_for_graph(); }
};

}  // namespace gpubuf::detail

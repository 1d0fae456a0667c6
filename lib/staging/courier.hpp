// The one thread that polls all queued copies. Like the workers it never calls CUDA, so a call that
// waits for the device, and holds up every other call meanwhile, cannot hold it up.
#pragma once

#include "staging/queued_copy.hpp"

namespace gpubuf::detail {

/// Starts the thread if need be. False if that cannot be done.
[[nodiscard]] bool has_courier() noexcept;

/// Empties `copies`. Needs has_courier(). Those of one ring must come in their stream's order.
void hand_to_courier(CopyList& copies) noexcept;

}  // namespace gpubuf::detail

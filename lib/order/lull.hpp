// Choosing the moment for a call that waits for the whole device, such as cudaFree. While it waits,
// the driver holds up the calls of every other thread, and a kernel may be waiting for one of
// those.
#pragma once

#include <chrono>
#include <vector>

#include "order/fence.hpp"

namespace gpubuf::detail {

/// Watches the streams that the library can reach. CUDA cannot be asked about the others without
/// spoiling a capture.
class Lull {
public:
  /// Poll it. True once those streams get through their work in a hundredth of the time waited so
  /// far, so that a GPU which is never idle cannot put the call off for ever.
  bool has_come() noexcept;

private:
  using Clock = std::chrono::steady_clock;

  bool round_is_over();

  Clock::time_point wanted_since_ = Clock::now();
  Clock::time_point round_began_;
  std::vector<FencePtr> round_;
};

}  // namespace gpubuf::detail

// The threads that run host functions and user-object destructors.
#pragma once

#include <functional>

namespace gpubuf::sim::detail {

// Runs `task` without the lock, where CUDA calls are violations, and then `finished` with it.
// A task that blocks holds up no other.
void run_on_worker(std::function<void()> task, std::function<void()> finished = {});

}  // namespace gpubuf::sim::detail

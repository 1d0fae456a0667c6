// The card and the processor.
#pragma once

#include <sched.h>

#include "harness/results.hpp"

namespace bench {

/// Also makes the CUDA context. Throws if there is no GPU.
[[nodiscard]] Machine describe_machine();

/// Keeps every thread of the process on a few cores while it lives. 0 cores is no limit.
class CoreLimit {
public:
  explicit CoreLimit(unsigned cores);
  CoreLimit(const CoreLimit&) = delete;
  CoreLimit& operator=(const CoreLimit&) = delete;
  ~CoreLimit();

private:
  unsigned cores_;
  cpu_set_t before_{};
};

}  // namespace bench

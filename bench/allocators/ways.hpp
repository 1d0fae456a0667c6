// Replaying a trace under the conditions in which real programs allocate.
#pragma once

#include <array>
#include <functional>

#include "allocators/pool.hpp"
#include "harness/trace.hpp"

namespace bench {

struct Way {
  const char* name;
  bool first_is_legacy = false;  ///< the trace's stream 0 is the legacy stream, as in PyTorch
  bool has_threads = false;      ///< each stream has a thread, and they keep the trace's order
  bool queues_work = false;      ///< a kernel follows each allocation, so the GPU is behind
};

inline constexpr std::array<Way, 4> ways{{{"idle"},
                                          {.name = "legacy", .first_is_legacy = true},
                                          {.name = "threads", .has_threads = true},
                                          {.name = "queued", .queues_work = true}}};

struct Replayed {
  double seconds;  ///< of the last pass, until the device is idle
  double reserved_over_live;
};

/// Three passes on new streams. `kernel` queues a short one.
[[nodiscard]] Replayed replay(const Trace& trace, const Way& way, Pool& pool,
                              const std::function<void(cudaStream_t)>& kernel);

}  // namespace bench

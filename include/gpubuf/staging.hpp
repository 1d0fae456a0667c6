// Settings for the threads and the pinned memory that speed up pageable copies.
#pragma once

#include <cstddef>
#include <gpubuf/pool_stats.hpp>

#pragma GCC visibility push(default)

namespace gpubuf {

struct StagingOptions {
  bool enabled = true;  ///< if false, pageable copies go straight to CUDA
  /// Bounds the pinned memory of all copies together. A copy that finds none free is not staged.
  std::size_t max_bytes = std::size_t{128} << 20;
  /// Threads that move one copy's bytes, the caller included. 0 is automatic. The affinity mask and
  /// the cgroup's CPU quota bound it either way, except for direct I/O, whose threads only wait.
  unsigned max_threads = 0;
};

/// Applies to the whole process, and to copies that start after it. Changing `max_bytes` or turning
/// staging off gives the present staging memory back, in the background.
void set_staging_options(const StagingOptions& options);
[[nodiscard]] StagingOptions staging_options();

[[nodiscard]] PoolStats staging_stats();

}  // namespace gpubuf

#pragma GCC visibility pop

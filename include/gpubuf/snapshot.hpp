// Who holds a pool's memory, and what to do when it runs out.
#pragma once

#include <gpubuf/device_pool.hpp>
#include <gpubuf/error.hpp>
#include <gpubuf/label.hpp>
#include <gpubuf/pinned_pool.hpp>
#include <gpubuf/snapshot_data.hpp>

#pragma GCC visibility push(default)

namespace gpubuf {

/// From any thread, with nothing switched on. It does not wait for the GPU, but holds up the pool's
/// other threads while it lists the blocks.
[[nodiscard]] Snapshot snapshot(const DevicePool& pool);
[[nodiscard]] Snapshot snapshot(const PinnedPool& pool);

/// Sets what the pool calls before it throws OutOfMemory, and returns the previous handler; an
/// empty one is none. The pool tries again for as long as the handler returns true.
///
/// It runs on the thread that ran out, so maybe on several at once, and outside every lock. It may
/// use the library, but is not called for its own allocations from this pool. What it throws comes
/// out of the allocation. One that holds the pool, or a buffer of it, keeps the pool alive until it
/// is replaced.
OutOfMemoryHandler on_out_of_memory(const DevicePool& pool, OutOfMemoryHandler handler);
OutOfMemoryHandler on_out_of_memory(const PinnedPool& pool, OutOfMemoryHandler handler);

}  // namespace gpubuf

#pragma GCC visibility pop

#include <gpubuf/snapshot.hpp>
#include <utility>

#include "pinned/pinned_pool_state.hpp"
#include "pool/device_pool_state.hpp"

namespace gpubuf {

using namespace detail;

Snapshot snapshot(const DevicePool& pool) { return DevicePoolState::of(pool).snapshot(); }

Snapshot snapshot(const PinnedPool& pool) { return PinnedPoolState::of(pool).snapshot(); }

OutOfMemoryHandler on_out_of_memory(const DevicePool& pool, OutOfMemoryHandler handler) {
  return DevicePoolState::of(pool).out_of_memory_handler().set(std::move(handler));
}

OutOfMemoryHandler on_out_of_memory(const PinnedPool& pool, OutOfMemoryHandler handler) {
  return PinnedPoolState::of(pool).out_of_memory_handler().set(std::move(handler));
}

}  // namespace gpubuf

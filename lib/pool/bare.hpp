// Bare memory: pool blocks that are known by their address alone.
#pragma once

#include <cstddef>
#include <gpubuf/device_pool.hpp>

#include "lifetime/record.hpp"
#include "order/stream_state.hpp"

namespace gpubuf::detail {

/// With no `stream`, the memory is ready for all.
void* allocate_bare(DevicePoolState& pool, std::size_t bytes, std::size_t alignment,
                    StreamState* stream);

/// Makes a new block known by its address, or frees it on `stream` and throws.
void* make_bare(PoolBlock& block, const StreamRef& stream);

/// Of any pool. Throws std::invalid_argument for a pointer that is not live.
[[nodiscard]] PoolBlock& bare_block_at(const void* data);
/// Both throw likewise. The first is for memory whose uses are unknown.
void free_bare(void* data);
void free_bare(void* data, const Stream& stream);
void deallocate_bare(void* data, const Stream& stream) noexcept;

}  // namespace gpubuf::detail

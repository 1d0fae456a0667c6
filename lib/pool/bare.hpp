// Bare memory: pool blocks that are known by their address alone.
#pragma once

#include <cstddef>
#include <gpubuf/device_pool.hpp>

#include "order/stream_state.hpp"

namespace gpubuf::detail {

void* allocate_bare(DevicePoolState& pool, std::size_t bytes, std::size_t alignment,
                    const StreamRef& stream);

/// The block may be of any pool.
void deallocate_bare(void* data, const Stream& stream) noexcept;

}  // namespace gpubuf::detail

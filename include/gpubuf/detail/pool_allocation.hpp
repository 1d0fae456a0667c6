// How a Pooled buffer reaches its pool.
#pragma once

#include <cstddef>
#include <gpubuf/detail/ticket.hpp>
#include <gpubuf/device_pool.hpp>

#pragma GCC visibility push(default)

namespace gpubuf::detail {

/// A null pool is the default one.
Allocation pool_allocate(const DevicePool* pool, std::size_t bytes, std::size_t alignment,
                         const Stream& stream);
/// Ends the views if it succeeds. False if the block has to be copied.
bool pool_try_resize(Allocation& allocation, std::size_t bytes);
void pool_free(AllocationRecord& record) noexcept;
DevicePool pool_of(const AllocationRecord& record) noexcept;

}  // namespace gpubuf::detail

#pragma GCC visibility pop

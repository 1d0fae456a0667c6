// Tells compute-sanitizer which parts of a pool's slabs are allocated.
#pragma once

#include <cstddef>

namespace gpubuf::detail::sanitizer {

/// Whether the sanitizer is there and can be told. The rest is called only if so, from any thread,
/// with the memory's device current.
bool attached() noexcept;

void add_slab(void* slab, std::size_t bytes) noexcept;
void remove_slab(void* slab) noexcept;

void add_block(void* data, std::size_t bytes) noexcept;
void remove_block(void* data) noexcept;

}  // namespace gpubuf::detail::sanitizer

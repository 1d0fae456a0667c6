// Ordinary host memory from operator new. Large blocks get huge pages.
#pragma once

#include <cstddef>

#pragma GCC visibility push(default)

namespace gpubuf::detail {

void* allocate_host(std::size_t bytes, std::size_t alignment);
void free_host(void* data, std::size_t bytes, std::size_t alignment) noexcept;

}  // namespace gpubuf::detail

#pragma GCC visibility pop

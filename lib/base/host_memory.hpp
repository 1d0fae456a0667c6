// Ordinary host memory, with huge pages where they pay.
#pragma once

#include <cstddef>

namespace gpubuf::detail {

/// From operator new.
void* allocate_host(std::size_t bytes, std::size_t alignment);
void free_host(void* data, std::size_t bytes, std::size_t alignment) noexcept;

/// Makes the pages exist, on several threads. What they held is lost.
void touch_pages(void* data, std::size_t bytes) noexcept;

}  // namespace gpubuf::detail

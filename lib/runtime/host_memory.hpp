// Ordinary host memory, with huge pages where they pay.
#pragma once

#include <cstddef>

namespace gpubuf::detail {

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;
inline constexpr std::size_t small_page_bytes = 4 * kib;
inline constexpr std::size_t huge_page_bytes = 2 * mib;

constexpr std::size_t divide_up(std::size_t value, std::size_t unit) noexcept {
  return (value + unit - 1) / unit;
}

constexpr std::size_t round_up(std::size_t value, std::size_t unit) noexcept {
  return divide_up(value, unit) * unit;
}

/// From operator new.
void* allocate_host(std::size_t bytes, std::size_t alignment);
void free_host(void* data, std::size_t bytes, std::size_t alignment) noexcept;

/// Makes the pages exist, on several threads. What they held is lost.
void touch_pages(void* data, std::size_t bytes) noexcept;

}  // namespace gpubuf::detail

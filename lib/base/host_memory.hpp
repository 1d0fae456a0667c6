// Ordinary host memory, with huge pages where they pay.
#pragma once

#include <gpubuf/detail/host_memory.hpp>

namespace gpubuf::detail {

/// A hint for the pages that do not exist yet. False if the range is too short to gain.
bool ask_for_huge_pages(void* data, std::size_t bytes) noexcept;

/// Makes the pages exist, on several threads. What they held is lost.
void touch_pages(void* data, std::size_t bytes) noexcept;

/// Gives back most pages of what allocate_host returned, on several threads: for 4 GiB, in a
/// quarter of the time that free_host takes.
void discard_pages(void* data, std::size_t bytes) noexcept;

}  // namespace gpubuf::detail

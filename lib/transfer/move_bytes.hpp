// The CPU's half of a staged copy.
#pragma once

#include <cstddef>

namespace gpubuf::detail {

enum class Stores : bool {
  cached,
  streaming,  ///< bypass the cache where the CPU can, which saves reading the destination first
};

/// Like memcpy. On return the bytes are visible to whatever is ordered after this thread.
void move_bytes(std::byte* to, const std::byte* from, std::size_t bytes, Stores stores) noexcept;

}  // namespace gpubuf::detail

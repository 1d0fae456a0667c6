// The CPU's half of a staged copy.
#pragma once

#include <cstddef>

namespace gpubuf::detail {

/// A copy engine runs at under half its speed on lines that lie in a core's own cache. Demoting
/// them to the shared cache mends that, but halves the speed of the core.
enum class Caching {
  plain,
  stream,                ///< the stores bypass the cache, which saves reading the destination first
  stream_demote_source,  ///< the same, out of a ring that the device will write again
  demote_destination,    ///< into a ring that the device then reads from the shared cache
};

/// Where it is false, demoting is safe but does nothing.
bool can_demote() noexcept;

/// Like memcpy. On return the bytes are visible to whatever is ordered after this thread.
void move_bytes(std::byte* to, const std::byte* from, std::size_t bytes, Caching caching) noexcept;

}  // namespace gpubuf::detail

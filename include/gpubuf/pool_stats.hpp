// What device pools and pinned pools have in common.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gpubuf {

inline constexpr std::size_t unlimited = SIZE_MAX;

struct PoolStats {
  std::size_t live_bytes = 0;  ///< as requested, before rounding
  /// Exact for a pinned pool, and for a device pool on one stream. With several streams it is
  /// sampled whenever one of them reaches a high of its own, and so can be too low.
  std::size_t peak_live_bytes = 0;
  std::size_t reserved_bytes = 0;  ///< taken from the driver or the system; 0 while asleep
  std::size_t peak_reserved_bytes = 0;
  std::size_t live_blocks = 0;
  std::uint64_t allocations = 0;  ///< since the pool was made
  std::uint64_t frees = 0;
  std::size_t largest_free_block = 0;
  std::size_t max_bytes = 0;
  /// Of the reserved bytes, those that stay until graphs are gone.
  std::size_t graph_bytes = 0;

  friend bool operator==(const PoolStats&, const PoolStats&) = default;
};

namespace detail {

/// Gives `Pool({})` one best match; it could otherwise mean options or a copy.
enum class NoOptions {};

}  // namespace detail
}  // namespace gpubuf

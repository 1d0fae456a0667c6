// Reading a recorded sequence of allocations and frees.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

namespace bench {

/// Every contender makes a stream for each, and some reserve many MiB for every stream.
inline constexpr std::size_t max_trace_streams = 1024;

struct Operation {
  std::size_t bytes = 0;  ///< 0 frees the slot
  std::uint32_t slot = 0;
  std::uint32_t stream = 0;

  friend bool operator==(const Operation&, const Operation&) = default;
};

struct Trace {
  /// Slots and streams are renumbered from 0, an empty block gets a byte, and all blocks are freed.
  std::vector<Operation> operations;
  std::size_t slots = 0;
  std::size_t peak_bytes = 0;
  unsigned streams = 1;
};

/// Both throw std::invalid_argument, with the name and the line number.
[[nodiscard]] Trace read_trace(std::istream& input, const std::string& name);
[[nodiscard]] Trace read_trace(const std::string& path);

}  // namespace bench

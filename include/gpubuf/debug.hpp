// Debugging aids that are switched at run time. Their start-up values come from the environment,
// as in GPUBUF_DEBUG=poison,leaks,trace=run.trace.
#pragma once

#include <cstddef>
#include <gpubuf/detail/layout_tags.hpp>
#include <string>
#include <string_view>

#pragma GCC visibility push(default)

namespace gpubuf {

inline constexpr unsigned char poison_new = 0xff;    ///< a NaN as a float or a double
inline constexpr unsigned char poison_freed = 0xfe;  ///< -1.7e38 as a float

struct DebugOptions {
  bool poison = false;   ///< fills new memory, and freed device memory
  bool streams = false;  ///< tells the error handler of a call on a stream other than the home
  bool leaks = false;    ///< lists on stderr, at exit, the blocks made since and still live
  bool log = false;      ///< prints a line on stderr for each allocation and free
  std::string trace{};   ///< a file that receives device allocations, for gpubuf-bench --trace
  bool history = false;  ///< keeps each pool's latest allocations and frees, for its snapshots
  /// A file that receives a snapshot when a pool first throws OutOfMemory: a page if the name ends
  /// in ".html", and JSON otherwise.
  std::string snapshot{};

  friend bool operator==(const DebugOptions&, const DebugOptions&) = default;
};

[[nodiscard]] DebugOptions debug_options();

/// Replaces all settings, for every thread, and returns the previous ones. A trace goes on if its
/// name is unchanged. Throws std::invalid_argument if a new one cannot be created.
DebugOptions set_debug(const DebugOptions& options);

/// Reads the syntax of GPUBUF_DEBUG. Throws std::invalid_argument for an unknown word.
[[nodiscard]] DebugOptions parse_debug_options(std::string_view words);

/// What `leaks` would print if the program ended now; empty if that is nothing.
[[nodiscard]] std::string leak_report();

}  // namespace gpubuf

#pragma GCC visibility pop

// The command line.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace bench {

inline constexpr std::array<std::string_view, 13> group_names{
    "transfer", "batch",  "start",  "file",   "pinned", "policy", "alloc",
    "graph",    "buffer", "growth", "layers", "jobs",   "load"};

struct Options {
  std::vector<std::string> groups;
  std::vector<std::string> filters;
  std::vector<std::string> traces;
  std::optional<std::string> json;  ///< a path, or empty for standard output
  bool quick = false;
  bool list = false;
  bool help = false;

  [[nodiscard]] bool selects(std::string_view row) const;
};

/// Throws std::invalid_argument.
[[nodiscard]] Options parse_options(std::span<const std::string_view> arguments);
[[nodiscard]] std::string usage();

}  // namespace bench

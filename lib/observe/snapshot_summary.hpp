// A snapshot in a few lines of text.
#pragma once

#include <gpubuf/snapshot_data.hpp>
#include <string>
#include <vector>

namespace gpubuf::detail {

/// One holder, or many whose labels differ only in words with a digit, as when each request has
/// its own. Those words are then shown as "*".
struct HolderGroup {
  std::string name;
  std::size_t labels = 0;
  std::size_t bytes = 0;
  std::size_t blocks = 0;
  std::size_t stranded_bytes = 0;
};

struct HolderGroups {
  std::vector<HolderGroup> groups;      // the largest first; labels only in the history come last
  std::vector<std::uint32_t> of_label;  // indices into those
};

[[nodiscard]] HolderGroups group_holders(const Snapshot& snapshot);

/// What the figures suggest, in sentences; there may be none.
[[nodiscard]] std::vector<std::string> findings(const Snapshot& snapshot,
                                                const std::vector<HolderGroup>& groups);

/// The split of the reserved bytes, the largest holders and the findings. Each line is indented,
/// and has a newline before it.
[[nodiscard]] std::string summary(const Snapshot& snapshot);

}  // namespace gpubuf::detail

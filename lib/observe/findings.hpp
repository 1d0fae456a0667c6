// Who holds a pool, and why it is as large as it is, in sentences.
#pragma once

#include <gpubuf/snapshot_data.hpp>
#include <string>
#include <vector>

namespace gpubuf::detail {

/// As many as a message lists. Labels are joined only if there are more.
inline constexpr std::size_t listed_holders = 8;

/// One holder, or many whose labels differ only in words with a digit, as when each request has
/// its own. Those words are then shown as "*".
struct HolderGroup {
  std::string name;
  std::size_t labels = 0;
  std::size_t bytes = 0;     // as requested
  std::size_t rounding = 0;  // most of what tiny blocks take
  std::size_t blocks = 0;
  std::size_t stranded_bytes = 0;

  [[nodiscard]] std::size_t size() const noexcept { return bytes + rounding; }
};

struct HolderGroups {
  std::vector<HolderGroup> groups;      // the largest first; labels only in the history come last
  std::vector<std::uint32_t> of_label;  // indices into those
};

[[nodiscard]] HolderGroups group_holders(const Snapshot& snapshot);

/// What the figures suggest; there may be nothing.
[[nodiscard]] std::vector<std::string> findings(const Snapshot& snapshot,
                                                const HolderGroups& holders);

/// The end of OutOfMemory's first line, for a request that the live bytes seem to leave room for
/// within `bound`. `taken` is all that is not free, so with the blocks' rounding.
[[nodiscard]] std::string why_it_does_not_fit(std::size_t request, std::size_t taken,
                                              std::size_t bound);

/// The split of the reserved bytes, the largest holders and the findings. Each line is indented,
/// and has a newline before it.
[[nodiscard]] std::string summary(const Snapshot& snapshot);

}  // namespace gpubuf::detail

// A snapshot's holders as a reader wants them: few, and the largest first.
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

/// In quotes, and fit for one line.
[[nodiscard]] std::string name_of(const HolderGroup& group);

}  // namespace gpubuf::detail

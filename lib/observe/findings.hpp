// Why a pool is as large as it is, in sentences.
#pragma once

#include <gpubuf/snapshot_data.hpp>
#include <string>
#include <vector>

#include "observe/holder_groups.hpp"

namespace gpubuf::detail {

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

// A snapshot in a few lines of text.
#pragma once

#include <gpubuf/snapshot_data.hpp>
#include <string>

namespace gpubuf::detail {

/// The split of the reserved bytes, the largest holders and the findings. Each line is indented,
/// and has a newline before it.
[[nodiscard]] std::string summary(const Snapshot& snapshot);

}  // namespace gpubuf::detail

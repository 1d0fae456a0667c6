// A run as text, a part at a time.
#pragma once

#include <string>
#include <vector>

#include "harness/results.hpp"
#include "harness/targets.hpp"

namespace bench {

/// As in a row's name: 4B, 64KiB, 1GiB.
[[nodiscard]] std::string size_name(std::size_t bytes);

[[nodiscard]] std::string table_head(const Machine& machine);
[[nodiscard]] std::string table_row(const Row& row);
[[nodiscard]] std::string table_targets(const std::vector<Verdict>& verdicts);

}  // namespace bench

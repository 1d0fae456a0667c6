// The library's performance targets, judged from a run's rows.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/results.hpp"

namespace bench {

struct Verdict {
  std::string row;
  std::string comparison;
  std::optional<double> ratio;  ///< empty if a side of it failed
  double bound = 0;
  bool at_most = false;  ///< otherwise at least
  bool met = false;
  /// A target over many rows is given by its worst one.
  std::size_t rows = 1;
  std::size_t rows_missed = 0;
};

/// Leaves out the targets that these rows do not cover.
[[nodiscard]] std::vector<Verdict> judge(const std::vector<Row>& rows);

}  // namespace bench

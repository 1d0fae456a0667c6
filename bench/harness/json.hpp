// A run as JSON; bench/README.md gives the format.
#pragma once

#include <string>
#include <vector>

#include "harness/results.hpp"

namespace bench {

[[nodiscard]] std::string to_json(const Machine& machine, const std::vector<Row>& rows);

}  // namespace bench

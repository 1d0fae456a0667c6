// One run: picks the rows, and reports each as soon as it is measured.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/measure.hpp"
#include "harness/options.hpp"
#include "harness/results.hpp"

namespace bench {

class Report {
public:
  explicit Report(const Options& options) : options_(options) {}

  /// Calls `work` only if the row is selected, so everything costly belongs inside it.
  void row(const std::string& name, std::size_t bytes,
           const std::function<std::vector<Result>()>& work);

  /// Prints the targets, and returns the exit status.
  [[nodiscard]] int finish();

private:
  void print(const std::string& table_part) const;
  void save() const;

  const Options& options_;
  std::optional<Machine> machine_;  // asked for at the first row, so that --list needs no GPU
  std::vector<Row> rows_;
  bool selected_any_ = false;
  double start_ = now();
};

}  // namespace bench

#include "report.hpp"

#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <stdexcept>

#include "harness/json.hpp"
#include "harness/table.hpp"
#include "support/machine.hpp"

namespace bench {
namespace {

/// A peer that fails is news, but no fault of this library.
bool failed(const Row& row) {
  return !row.error.empty() || std::ranges::any_of(row.results, [](const Result& result) {
    return !result.error.empty() && result.contender.starts_with("gpubuf");
  });
}

}  // namespace

void Report::row(const std::string& name, std::size_t bytes,
                 const std::function<std::vector<Result>()>& work) {
  if (!options_.selects(name)) return;
  selected_any_ = true;
  if (options_.list) return fmt::print("{}\n", name);
  if (!machine_) {
    machine_ = describe_machine();
    save();
    print(table_head(*machine_));
    start_watchdog();
  }

  if (!options_.quick) fmt::print(stderr, "[{:4.1f} s] {}\n", now() - start_, name);
  Row row{name, bytes};
  try {
    row.results = work();
  } catch (const std::exception& error) {
    row.error = error.what();
  }
  cudaGetLastError();  // a failure that was reported must not reach the next row
  feed_watchdog();
  print(table_row(row));
  rows_.push_back(std::move(row));
  save();
}

int Report::finish() {
  if (!selected_any_) throw std::invalid_argument("no row is selected; try --list");
  if (options_.list) return 0;
  if (!options_.quick) fmt::print(stderr, "[{:4.1f} s] done\n", now() - start_);
  print(table_targets(judge(rows_)));
  if (options_.json == "") fmt::print("{}", to_json(*machine_, rows_));
  return std::ranges::any_of(rows_, failed) ? 1 : 0;
}

void Report::print(const std::string& table_part) const {
  if (options_.json == "") return;
  fmt::print("{}", table_part);
  std::fflush(stdout);
}

// After every row, so that an interrupted run leaves what it measured.
void Report::save() const {
  if (!options_.json || options_.json->empty()) return;
  std::ofstream file(*options_.json);
  if (!(file << to_json(*machine_, rows_) << std::flush)) {
    throw std::invalid_argument("cannot write " + *options_.json);
  }
}

}  // namespace bench

#include <fmt/format.h>

#include <cstdio>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "groups/groups.hpp"

namespace {

int run(const bench::Options& options) {
  if (options.help) {
    fmt::print("{}", bench::usage());
    return 0;
  }
  const auto traces = bench::read_traces(options.traces);  // first, so that a bad one costs no time
  bench::Report report(options);
  {
    bench::LazyArea area;
    bench::run_transfer(report, area);
    bench::run_transfer_load(report, area);
    bench::run_batch(report, area);
    bench::run_start_copy(report, area);
  }
  bench::run_overlap(report);
  bench::run_files(report);
  bench::run_pinned(report);
  bench::run_policy(report);
  bench::run_sharing(report);
  bench::run_alloc(report, traces);
  bench::run_graph(report);
  bench::run_buffer(report);
  bench::run_growth(report);
  bench::run_sleep(report);
  bench::run_layers(report);
  bench::run_tensor_job(report);
  bench::run_safetensors_job(report);
  bench::run_pipeline_job(report);
  bench::run_server_job(report);
  bench::run_load(report);
  return report.finish();
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(bench::parse_options(std::vector<std::string_view>(argv + 1, argv + argc)));
  } catch (const std::exception& error) {
    fmt::print(stderr, "gpubuf-bench: {}\n", error.what());
    return dynamic_cast<const std::invalid_argument*>(&error) != nullptr ? 2 : 1;
  }
}

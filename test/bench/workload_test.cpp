#include "allocators/workload.hpp"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>

using namespace bench;

TEST_CASE("churn frees only live blocks, knows its peak, and never wraps round") {
  const Workload workload = churn_workload(50, 256, 4096, 4);
  std::vector<std::size_t> sizes(workload.slots);
  std::size_t live = 0;
  std::size_t peak = 0;
  bool valid = true;
  for (const auto* part : {&workload.fill, &workload.loop}) {
    for (const Operation& operation : *part) {
      std::size_t& size = sizes.at(operation.slot);
      valid = valid && (operation.bytes == 0) != (size == 0) && operation.stream < 4;
      live = live - size + operation.bytes;
      size = operation.bytes;
      peak = std::max(peak, live);
    }
  }
  CHECK(valid);
  CHECK(workload.peak_bytes == peak);
  CHECK(workload.loop.size() == 2 * workload.sample_steps * (warm_up_rounds + timed_rounds + 1));
}

TEST_CASE("a trace is replayed on as many streams as it has") {
  CHECK(trace_workload({{{8, 0, 0}, {8, 1, 1}, {0, 0}, {0, 1}}, 2, 16, 2}).streams == 2);
}

TEST_CASE("a sample of a trace is a whole number of passes") {
  const Trace trace{{{8, 0}, {8, 1}, {8, 2}, {0, 0}, {0, 1}, {0, 2}}, 3, 24};
  const Workload workload = trace_workload(trace);
  CHECK(workload.sample_steps % 3 == 0);
  CHECK(workload.sample_steps >= 1000);
}

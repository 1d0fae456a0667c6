#include "allocators/workload.hpp"

#include <algorithm>
#include <cmath>
#include <random>

namespace bench {

Workload pair_workload(std::size_t bytes, unsigned threads) {
  return {.loop = {{bytes}, {}}, .slots = 1, .peak_bytes = bytes, .threads = threads};
}

Workload churn_workload(std::size_t live, std::size_t min_bytes, std::size_t max_bytes,
                        unsigned streams) {
  Workload workload{.slots = live, .sample_steps = 10'000, .streams = streams};
  std::mt19937_64 random(7);
  std::uniform_real_distribution<double> exponent(std::log(static_cast<double>(min_bytes)),
                                                  std::log(static_cast<double>(max_bytes)));
  std::vector<std::size_t> sizes(live);
  std::size_t live_bytes = 0;
  const auto allocation = [&](std::uint32_t slot) {
    live_bytes -= sizes[slot];
    sizes[slot] = static_cast<std::size_t>(std::exp(exponent(random)));
    live_bytes += sizes[slot];
    workload.peak_bytes = std::max(workload.peak_bytes, live_bytes);
    return Operation{sizes[slot], slot, static_cast<std::uint32_t>(random() % streams)};
  };

  for (std::uint32_t slot = 0; slot < live; ++slot) workload.fill.push_back(allocation(slot));
  const std::size_t steps = (warm_up_rounds + timed_rounds + 1) * workload.sample_steps;
  for (std::size_t step = 0; step < steps; ++step) {
    const auto slot = static_cast<std::uint32_t>(random() % live);
    workload.loop.push_back({0, slot});
    workload.loop.push_back(allocation(slot));
  }
  return workload;
}

Workload trace_workload(const Trace& trace) {
  // A short trace is repeated within a sample, which would otherwise time the clock.
  const std::size_t steps = trace.operations.size() / 2;
  return {.loop = trace.operations,
          .slots = trace.slots,
          .peak_bytes = trace.peak_bytes,
          .sample_steps = steps * ((2000 + steps - 1) / steps),
          .streams = trace.streams};
}

Workload growth_workload(std::size_t count, std::size_t bytes) {
  Workload workload{.slots = count, .peak_bytes = count * bytes};
  for (std::uint32_t slot = 0; slot < count; ++slot) workload.fill.push_back({bytes, slot});
  return workload;
}

}  // namespace bench

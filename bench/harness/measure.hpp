// Timing contenders side by side.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "harness/results.hpp"

namespace bench {

struct Timing {
  double wall = 0;
  double cpu = 0;  ///< of every thread in the process
};

[[nodiscard]] inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}
[[nodiscard]] double cpu_now();

template <std::invocable Work>
[[nodiscard]] Timing timed(Work&& work) {
  const double cpu = cpu_now();
  const double start = now();
  work();
  const double wall = now() - start;
  return {wall, cpu_now() - cpu};
}

/// Only `sample` is required. If any of the three throws, the contender is out.
struct Contender {
  std::string name;
  std::function<Timing(std::size_t operations)> sample;
  std::function<void()> begin{};          ///< sets up and verifies
  std::function<void(Result&)> finish{};  ///< adds figures of its own
  std::size_t operations = 0;  ///< in a sample; 0 is as many as fill Plan::sample_seconds
};

/// A contender that repeats `operation`, which is inlined into the loop.
template <std::invocable Work>
[[nodiscard]] Contender repeating(std::string name, Work operation) {
  return {std::move(name), [operation](std::size_t count) {
            return timed([&] {
              for (std::size_t i = 0; i < count; ++i) operation();
            });
          }};
}

struct Plan {
  std::size_t warm_up = 1;  ///< rounds that are thrown away
  std::size_t rounds = 9;
  std::size_t min_rounds = 3;
  double budget_seconds = 0.1;  ///< past this and min_rounds, a contender sits out
  double sample_seconds = 1.5e-3;
  bool report_cpu = false;
};

/// Each round takes one sample from every contender, starting with a different one each time.
[[nodiscard]] std::vector<Result> measure(const std::vector<Contender>& contenders,
                                          const Plan& plan = {});

/// Interpolates between neighbours. `values` must not be empty.
[[nodiscard]] double quantile(std::vector<double> values, double fraction);

/// From now on, a sample or a set-up that hangs ends the process with a message.
void start_watchdog();
void feed_watchdog();

}  // namespace bench

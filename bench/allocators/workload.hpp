// What an allocator is asked to do, worked out before any clock starts.
#pragma once

#include <cstddef>
#include <vector>

#include "harness/trace.hpp"

namespace bench {

/// A step is two operations: on average, one allocation and one free.
struct Workload {
  std::vector<Operation> fill{};  ///< run once
  std::vector<Operation> loop{};  ///< whole steps; starts again at its end
  std::size_t slots = 0;
  std::size_t peak_bytes = 0;    ///< of one thread
  std::size_t sample_steps = 0;  ///< 0 if any number is as good as another
  unsigned streams = 1;          ///< of each thread
  unsigned threads = 1;
};

/// The rounds of a workload with sample_steps: warm-up, timed, and one for the percentile. Every
/// contender runs them all, so that all have seen the same requests when their memory is compared.
inline constexpr std::size_t warm_up_rounds = 2;
inline constexpr std::size_t timed_rounds = 5;

/// Allocates and frees one size.
[[nodiscard]] Workload pair_workload(std::size_t bytes, unsigned threads = 1);
/// Replaces random blocks of a live set. Sizes are log-uniform.
[[nodiscard]] Workload churn_workload(std::size_t live, std::size_t min_bytes,
                                      std::size_t max_bytes, unsigned streams = 1);
[[nodiscard]] Workload trace_workload(const Trace& trace);
/// Only fills.
[[nodiscard]] Workload growth_workload(std::size_t count, std::size_t bytes);

}  // namespace bench

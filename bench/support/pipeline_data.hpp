// The vectors of a job that uploads, runs launch_kernel and downloads.
#pragma once

#include <algorithm>
#include <functional>
#include <stdexcept>
#include <vector>

#include "harness/measure.hpp"

namespace bench {

struct PipelineData {
  explicit PipelineData(std::size_t count) : input(count), output(count) {
    for (std::size_t i = 0; i < count; ++i) input[i] = static_cast<float>(i % 1'000'003);
  }

  /// Times `job`, once it has been seen to make the right output.
  [[nodiscard]] Contender contender(const char* name, const std::function<void()>& job) {
    const auto verify = [this, job] {
      std::ranges::fill(output, 0.0f);
      job();
      if (!std::ranges::equal(input, output, {}, [](float x) { return 2 * x + 1; })) {
        throw std::runtime_error("the output is wrong");
      }
    };
    return {name, [job](std::size_t) { return timed(job); }, verify, {}, 1};
  }

  std::vector<float> input;
  std::vector<float> output;
};

}  // namespace bench

// Streams a std::vector through a kernel in chunks, and checks every element.
#include <cstdio>
#include <numeric>
#include <vector>

#include "jobs/pipeline.hpp"
#include "jobs/transform.cuh"

int main() {
  std::vector<float> input(5'000'000);
  std::iota(input.begin(), input.end(), 0.0f);
  std::vector<float> output(input.size());

  const jobs::PipelineStreams streams;
  jobs::run_pipeline(input, output, 1 << 20, streams, jobs::launch_transform);

  for (std::size_t i = 0; i < input.size(); ++i) {
    if (output[i] != 2 * input[i] + 1) {
      std::fprintf(stderr, "element %zu is wrong\n", i);
      return 1;
    }
  }
  std::printf("transformed and verified %zu elements\n", output.size());
}

// Stands in for a model's kernels. Its arithmetic is exact, so every result can be checked.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace server {

using Word = std::uint32_t;

struct LayerCall {
  const Word* input;
  std::size_t input_count;
  const Word* weights;
  std::size_t weight_count;
  Word* output;
  std::size_t output_count;
};

/// Spreads the reads over all the weights.
__host__ __device__ inline std::size_t weight_index(std::size_t i, std::size_t weight_count) {
  return i * 7919 % weight_count;
}

__host__ __device__ inline void compute_word(const LayerCall& call, std::size_t i) {
  call.output[i] =
      call.input[i % call.input_count] + call.weights[weight_index(i, call.weight_count)];
}

/// Queues compute_word for each output. layer_gpu.cu or layer_sim.cpp defines it.
void launch_layer(const LayerCall& call, cudaStream_t stream);

}  // namespace server

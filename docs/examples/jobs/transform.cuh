// The pipeline's kernel: x becomes 2x + 1.
#pragma once

#include <cstddef>
#include <gpubuf/error.hpp>

namespace jobs {

static __global__ void transform(float* data, std::size_t count) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) data[i] = 2 * data[i] + 1;
}

static void launch_transform(float* data, std::size_t count, cudaStream_t stream) {
  transform<<<static_cast<unsigned>((count + 255) / 256), 256, 0, stream>>>(data, count);
  const cudaError_t code = cudaGetLastError();
  if (code != cudaSuccess) throw gpubuf::CudaError(code, "transform");
}

}  // namespace jobs

#include "support/cuda.hpp"
#include "support/kernel.hpp"

namespace bench {
namespace {

__global__ void transform(float* data, std::size_t count) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) data[i] = 2 * data[i] + 1;
}

}  // namespace

void launch_kernel(float* data, std::size_t count, cudaStream_t stream) {
  transform<<<static_cast<unsigned>((count + 255) / 256), 256, 0, stream>>>(data, count);
  check(cudaGetLastError(), "transform");
}

}  // namespace bench

#include <gpubuf/error.hpp>

#include "jobs/layer.hpp"

namespace server {
namespace {

__global__ void layer_kernel(LayerCall call) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < call.output_count) compute_word(call, i);
}

}  // namespace

void launch_layer(const LayerCall& call, cudaStream_t stream) {
  layer_kernel<<<static_cast<unsigned>((call.output_count + 255) / 256), 256, 0, stream>>>(call);
  const cudaError_t code = cudaGetLastError();
  if (code != cudaSuccess) throw gpubuf::CudaError(code, "layer_kernel");
}

}  // namespace server

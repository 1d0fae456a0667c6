// The pipeline's kernel, for sources that the host compiler builds.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

namespace bench {

/// x becomes 2x + 1.
void launch_kernel(float* data, std::size_t count, cudaStream_t stream);

}  // namespace bench

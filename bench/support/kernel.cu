#include "support/kernel.hpp"

#include "jobs/transform.cuh"

namespace bench {

void launch_kernel(float* data, std::size_t count, cudaStream_t stream) {
  jobs::launch_transform(data, count, stream);
}

}  // namespace bench

// A user's program, for the command lines in the docs. It mixes its own CUDA calls with gpubuf's,
// so it fails unless both reach the same runtime. With an argument, it also launches a kernel.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <gpubuf/gpubuf.hpp>

#ifdef __CUDACC__
__device__ int increment = 1;

__global__ void add_increment(gpubuf::DeviceView<int> x) { x[0] += increment; }
#endif

int main([[maybe_unused]] int argument_count, char**) {
  const gpubuf::Stream stream = gpubuf::Stream::create();
  gpubuf::DeviceBuffer<int> x(1, stream);
  fill_async(x, 7, stream);
  int expected = 0;
  const cudaError_t result = cudaMemsetAsync(x.data(), 0, x.size_bytes(), stream);
  if (result != cudaSuccess) std::puts(cudaGetErrorName(result));
#ifdef __CUDACC__
  if (argument_count > 1) {
    add_increment<<<1, 1, 0, stream>>>(x);
    ++expected;
  }
#endif
  return read_value(x, 0, stream) == expected ? 0 : 1;
}

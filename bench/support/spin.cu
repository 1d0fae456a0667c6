#include "support/cuda.hpp"
#include "support/spin.hpp"

namespace bench {
namespace {

__device__ long long device_clock() {
  long long nanoseconds = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

__global__ void spin(long long nanoseconds, const volatile int* stop) {
  const long long start = device_clock();
  while (device_clock() - start < nanoseconds && (stop == nullptr || *stop == 0)) {
  }
}

__global__ void add_up(const uint4* words, std::size_t count, unsigned* sum,
                       long long nanoseconds) {
  const long long start = device_clock();
  unsigned own = 0;
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count;
       i += gridDim.x * blockDim.x)
    own += words[i].x + words[i].y + words[i].z + words[i].w;
  for (int apart = 16; apart != 0; apart /= 2) own += __shfl_down_sync(~0U, own, apart);
  if (threadIdx.x % 32 == 0) atomicAdd(sum, own);
  while (threadIdx.x == 0 && device_clock() - start < nanoseconds) {
  }
}

}  // namespace

void launch_sum(cudaStream_t stream, const unsigned* words, std::size_t count, unsigned* sum,
                std::chrono::nanoseconds time) {
  add_up<<<64, 512, 0, stream>>>(reinterpret_cast<const uint4*>(words), count / 4, sum,
                                 time.count());
  check(cudaGetLastError(), "add_up");
}

// With <<<>>> the result would come from cudaGetLastError, where a peer may have left an error.
void launch_spin(cudaStream_t stream, std::chrono::nanoseconds time, const int* stop) {
  long long nanoseconds = time.count();
  void* arguments[] = {&nanoseconds, &stop};
  check(
      cudaLaunchKernel(reinterpret_cast<const void*>(spin), dim3(1), dim3(1), arguments, 0, stream),
      "launching the spin kernel");
}

}  // namespace bench

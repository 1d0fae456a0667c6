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

}  // namespace

// With <<<>>> the result would come from cudaGetLastError, where a peer may have left an error.
void launch_spin(cudaStream_t stream, std::chrono::nanoseconds time, const int* stop) {
  long long nanoseconds = time.count();
  void* arguments[] = {&nanoseconds, &stop};
  check(
      cudaLaunchKernel(reinterpret_cast<const void*>(spin), dim3(1), dim3(1), arguments, 0, stream),
      "launching the spin kernel");
}

}  // namespace bench

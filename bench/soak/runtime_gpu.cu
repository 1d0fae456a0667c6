#include <algorithm>

#include "harness/results.hpp"
#include "soak/runtime.hpp"
#include "support/cuda.hpp"
#include "support/spin.hpp"

namespace bench::soak {
namespace {

__device__ unsigned long long wrong_words = 0;

__global__ void count_wrong(const Word* words, std::size_t count, Word tag) {
  const std::size_t stride = std::size_t{gridDim.x} * blockDim.x;
  unsigned long long wrong = 0;
  for (std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += stride) {
    wrong += words[i] != tag;
  }
  if (wrong != 0) atomicAdd(&wrong_words, wrong);
}

}  // namespace

Runtime start_runtime() {
  check(cudaSetDevice(0), "the soak needs a GPU");
  // CUDA loads a kernel at its first launch, which waits for the device.
  launch_spin(nullptr, {});
  launch_check(nullptr, 0, 0, nullptr);
  synchronize_device();
  return {false, gib, 256 * mib, SIZE_MAX};
}

void launch_check(const Word* words, std::size_t count, Word tag, cudaStream_t stream) {
  constexpr unsigned threads = 256;
  const auto blocks = static_cast<unsigned>(std::min<std::size_t>(count / threads + 1, 1024));
  count_wrong<<<blocks, threads, 0, stream>>>(words, count, tag);
  check(cudaGetLastError(), "launching the check");
}

std::uint64_t wrong_device_words() {
  unsigned long long count = 0;
  check(cudaMemcpyFromSymbol(&count, wrong_words, sizeof(count)), "cudaMemcpyFromSymbol");
  return count;
}

}  // namespace bench::soak

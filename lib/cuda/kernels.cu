#include <algorithm>

#include "cuda/kernels.hpp"

namespace gpubuf::detail {
namespace {

constexpr unsigned block_threads = 256;
constexpr std::size_t most_fill_blocks = 4096;
// Enough for the link, and it leaves most of the device to the program's own kernels.
constexpr std::size_t most_packed_blocks = 64;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
__global__ void fill_kernel(const FillJob job) {
#else
__global__ void fill_kernel(const __grid_constant__ FillJob job) {
#endif
  fill_body(job, std::size_t{blockIdx.x} * blockDim.x + threadIdx.x,
            std::size_t{gridDim.x} * blockDim.x);
}

__global__ void copy_kernel(const CopyPiece* pieces) {
  __shared__ CopyPiece piece;  // one read across the link, in place of one for each warp
  if (threadIdx.x < sizeof(piece) / sizeof(std::uint64_t)) {
    reinterpret_cast<std::uint64_t*>(&piece)[threadIdx.x] =
        reinterpret_cast<const std::uint64_t*>(pieces + blockIdx.x)[threadIdx.x];
  }
  __syncthreads();
  const CopyPiece own = piece;
  copy_body(own, threadIdx.x, blockDim.x);
}

__global__ void rows_kernel(const RowsJob job) {
  rows_body(job, std::size_t{blockIdx.x} * blockDim.x + threadIdx.x,
            std::size_t{gridDim.x} * blockDim.x);
}

}  // namespace

cudaError_t load_kernels() {
  cudaFuncAttributes attributes{};
  cudaError_t result = cudaFuncGetAttributes(&attributes, fill_kernel);
  if (result == cudaSuccess) result = cudaFuncGetAttributes(&attributes, copy_kernel);
  return result != cudaSuccess ? result : cudaFuncGetAttributes(&attributes, rows_kernel);
}

// cudaLaunchKernel returns its own result; after <<<>>> it could not be told from an older error.

cudaError_t launch_fill(const FillJob& job, cudaStream_t stream) {
  const std::size_t blocks =
      std::min(job.count * job.bytes / (block_threads * sizeof(Word16)) + 1, most_fill_blocks);
  void* arguments[] = {const_cast<FillJob*>(&job)};
  return cudaLaunchKernel(reinterpret_cast<const void*>(fill_kernel), static_cast<unsigned>(blocks),
                          block_threads, arguments, 0, stream);
}

cudaError_t launch_copy(const CopyPiece* pieces, std::size_t count, cudaStream_t stream) {
  void* arguments[] = {&pieces};
  return cudaLaunchKernel(reinterpret_cast<const void*>(copy_kernel), static_cast<unsigned>(count),
                          block_threads, arguments, 0, stream);
}

cudaError_t launch_rows(const RowsJob& job, cudaStream_t stream) {
  std::size_t blocks = (job.bytes - 1) / (block_threads * sizeof(Word16)) + 1;
  if (job.from.pitch == 0 && job.to.pitch == 0) blocks = std::min(blocks, most_packed_blocks);
  void* arguments[] = {const_cast<RowsJob*>(&job)};
  return cudaLaunchKernel(reinterpret_cast<const void*>(rows_kernel), static_cast<unsigned>(blocks),
                          block_threads, arguments, 0, stream);
}

}  // namespace gpubuf::detail

#include "checksum.hpp"

namespace {

__global__ void checksum_kernel(gpubuf::DeviceView<const std::byte> bytes,
                                gpubuf::DevicePointer<std::uint64_t> sum) {
  const std::size_t stride = std::size_t{gridDim.x} * blockDim.x;
  unsigned long long partial = 0;
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < bytes.size(); i += stride) {
    partial += checksum_term(i, bytes[i]);
  }
  atomicAdd(reinterpret_cast<unsigned long long*>(sum.get()), partial);
}

}  // namespace

cudaError_t add_checksum(gpubuf::DeviceView<const std::byte> bytes,
                         gpubuf::DevicePointer<std::uint64_t> sum, const gpubuf::Stream& stream) {
  checksum_kernel<<<1024, 256, 0, stream>>>(bytes, sum);
  return cudaGetLastError();
}

bool on_simulator() { return false; }

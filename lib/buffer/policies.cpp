// The built-in policies, as users may call them.
#include <gpubuf/policies.hpp>

#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "pool/bare.hpp"

namespace gpubuf {

using namespace detail;

namespace {

void* result_of(cudaError_t code, const char* call, void* data, std::size_t bytes) {
  if (consume_error(code) == cudaSuccess) return data;
  std::size_t free = 0;
  std::size_t total = SIZE_MAX;
  consume_error(cudaMemGetInfo(&free, &total));
  const bool absurd = code == cudaErrorInvalidValue && bytes > total;
  if (code != cudaErrorMemoryAllocation && !absurd) throw_cuda(code, call, bytes);
  give_way_to_exit();
  throw OutOfMemory(bytes, formatted("gpubuf: out of memory in {}: requested {} bytes; the "
                                     "device has {} free of {}",
                                     call, bytes, free, total));
}

}  // namespace

void* Pooled::allocate(std::size_t bytes, const Stream& stream) const {
  return (pool_ ? *pool_ : DevicePool::default_pool(stream.device())).allocate(bytes, stream);
}

void Pooled::deallocate(void* data, std::size_t, const Stream& stream) const noexcept {
  deallocate_bare(data, stream);
}

void* MallocAsync::allocate(std::size_t bytes, const Stream& stream) const {
  void* data = nullptr;
  const cudaError_t code = pool_ != nullptr ? cudaMallocFromPoolAsync(&data, bytes, pool_, stream)
                                            : cudaMallocAsync(&data, bytes, stream);
  const char* const call = pool_ != nullptr ? "cudaMallocFromPoolAsync" : "cudaMallocAsync";
  if (code == cudaErrorNotSupported) {
    throw CudaError(consume_error(code), call,
                    "the device has no driver pools; use Pooled or Malloc");
  }
  return result_of(code, call, data, bytes);
}

void MallocAsync::deallocate(void* data, std::size_t bytes, const Stream& stream) const noexcept {
  retry_or_report([&] { check(cudaFreeAsync(data, stream), "cudaFreeAsync", bytes); });
}

void* Malloc::allocate(std::size_t bytes, const Stream&) const {
  void* data = nullptr;
  const cudaError_t code = cudaMalloc(&data, bytes);
  return result_of(code, "cudaMalloc", data, bytes);
}

void Malloc::deallocate(void* data, std::size_t bytes, const Stream&) const noexcept {
  retry_or_report([&] { check(cudaFree(data), "cudaFree", bytes); });
}

}  // namespace gpubuf

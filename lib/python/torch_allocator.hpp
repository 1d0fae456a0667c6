// A pool as the pair of C functions that PyTorch's cache gets its segments from.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <gpubuf/device_pool.hpp>

namespace gpubuf::python {

/// The functions act like cudaMalloc and cudaFree, which PyTorch counts on: new memory is ready on
/// every stream, and a free waits for the device. Neither needs the GIL.
class TorchAllocator {
public:
  /// Null if there is no room, for PyTorch to raise its own error. Anything else is thrown.
  using Allocate = void* (*)(std::size_t bytes, int device, cudaStream_t stream);

  /// PyTorch passes no context, so each living allocator takes one of this many functions.
  static constexpr std::size_t max_count = 256;

  explicit TorchAllocator(const DevicePool& pool);
  TorchAllocator(const TorchAllocator&) = delete;
  TorchAllocator& operator=(const TorchAllocator&) = delete;
  ~TorchAllocator();

  [[nodiscard]] Allocate allocate_function() const noexcept;

  /// For the memory of any allocator, even one that is gone.
  static void free(void* data, std::size_t bytes, int device, cudaStream_t stream) noexcept;

private:
  std::size_t slot_;
};

}  // namespace gpubuf::python

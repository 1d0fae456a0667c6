// Pools behind the C functions that PyTorch takes as an allocator. None needs the GIL.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <gpubuf/device_pool.hpp>
#include <optional>
#include <string>
#include <utility>

#include "base/scopes.hpp"

namespace gpubuf::python {

/// Serves a MemPool, in which PyTorch's cache cuts tensors from the blocks, its segments. As after
/// cudaMalloc, a new one is ready on every stream.
class SegmentSource : detail::Immovable {
public:
  /// Null if there is no room, for PyTorch to raise its own error. Anything else is thrown.
  using Allocate = void* (*)(std::size_t bytes, int device, cudaStream_t stream);

  /// PyTorch passes no context, so each living source takes one of this many functions.
  static constexpr std::size_t max_count = 256;

  explicit SegmentSource(const DevicePool& pool);
  ~SegmentSource();

  [[nodiscard]] Allocate allocate_function() const noexcept;

  /// Waits for the device, as cudaFree does. The source may be gone by then.
  static void free(void* data, std::size_t bytes, int device, cudaStream_t stream) noexcept;

  /// Why this thread's last segment was null, once. Empty if it was not.
  [[nodiscard]] static std::string take_refusal() noexcept;

private:
  std::size_t slot_;
};

/// Makes `pool` serve its device in torch_allocate, which must not have been called.
void install_for_torch(const DevicePool& pool);
/// The pool in which torch_allocate puts a device's tensors.
[[nodiscard]] DevicePool installed_pool(int device);

// The hooks of PyTorch's whole allocator, where each block is a tensor.

using TorchPoolId = std::pair<unsigned long long, unsigned long long>;  // c10::MempoolId_t

/// These two throw, which Python sees as an exception: PyTorch does not look for a null result, and
/// a stream that went unrecorded would read wrong data. The others may run in a destructor.
void* torch_allocate(std::size_t bytes, int device, cudaStream_t stream);
void torch_record_stream(void* data, cudaStream_t stream);

void torch_free(void* data, std::size_t bytes, int device, cudaStream_t stream) noexcept;

/// Waits for the devices in use. Does nothing during a capture.
void torch_empty_cache() noexcept;

/// Called just before a graph capture begins, and just after it has ended.
void torch_begin_capture(int device, TorchPoolId pool,
                         std::function<bool(cudaStream_t)> is_captured) noexcept;
void torch_end_capture(int device, TorchPoolId pool) noexcept;

}  // namespace gpubuf::python

// The functions that PyTorch's CUDAPluggableAllocator calls. torch_plugin.py hands them over.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <utility>

using TorchPoolId = std::pair<unsigned long long, unsigned long long>;  // c10::MempoolId_t

extern "C" {

/// These two throw, which Python sees as an exception: PyTorch does not look for a null result, and
/// a stream that went unrecorded would read wrong data. The others may run in a destructor.
void* gpubuf_torch_allocate(std::size_t bytes, int device, cudaStream_t stream);
void gpubuf_torch_record_stream(void* data, cudaStream_t stream);

/// `stream` is the one that the memory was allocated on.
void gpubuf_torch_free(void* data, std::size_t bytes, int device, cudaStream_t stream) noexcept;

/// Waits for the devices in use. Does nothing during a capture, which that wait would spoil.
void gpubuf_torch_empty_cache() noexcept;

/// Called just before a graph capture begins, and just after it has ended.
void gpubuf_torch_begin_capture(int device, TorchPoolId pool,
                                std::function<bool(cudaStream_t)> is_captured) noexcept;
void gpubuf_torch_end_capture(int device, TorchPoolId pool) noexcept;

/// In bytes; 0 for a device that has had no tensor.
std::size_t gpubuf_torch_reserved(int device) noexcept;
std::size_t gpubuf_torch_peak_reserved(int device) noexcept;
}

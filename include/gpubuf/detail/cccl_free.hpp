// What CCCL's allocators need beyond a DevicePool's members. No exception escapes from a free.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <gpubuf/device_pool.hpp>

namespace gpubuf::detail {

/// DevicePool::deallocate. Making a Stream of a default stream's handle can fail; that is reported.
[[gnu::visibility("default")]] void deallocate_on_handle(const DevicePool& pool, void* data,
                                                         std::size_t bytes, cudaStream_t stream,
                                                         ZeroStream zero = zero_stream) noexcept;

/// These have the rules of cudaMalloc and cudaFree, or in a capture on `stream` those of their
/// asynchronous twins. The first may be given no stream.
[[gnu::visibility("default")]] void* allocate_for_all_streams(const DevicePool& pool,
                                                              std::size_t bytes,
                                                              std::size_t alignment,
                                                              const Stream* stream);
[[gnu::visibility("default")]] void deallocate_after_all_work(const DevicePool& pool, void* data,
                                                              const Stream& stream) noexcept;

}  // namespace gpubuf::detail

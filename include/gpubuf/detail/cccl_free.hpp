// The frees of CCCL's allocators, from which no exception may escape.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <gpubuf/device_pool.hpp>

namespace gpubuf::detail {

/// DevicePool::deallocate. Making a Stream of a default stream's handle can fail; that is reported.
[[gnu::visibility("default")]] void deallocate_on_handle(const DevicePool& pool, void* data,
                                                         std::size_t bytes, cudaStream_t stream,
                                                         ZeroStream zero = zero_stream) noexcept;

/// A free with the rules of cudaFree. In a capture on `stream`, it has those of cudaFreeAsync.
[[gnu::visibility("default")]] void deallocate_after_all_work(const DevicePool& pool, void* data,
                                                              std::size_t bytes,
                                                              const Stream& stream) noexcept;

}  // namespace gpubuf::detail

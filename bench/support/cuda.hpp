// Owners for the baselines, which use nothing of gpubuf.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <type_traits>

namespace bench {

[[noreturn]] void throw_cuda_error(cudaError_t code, const char* call);

inline void check(cudaError_t code, const char* call) {
  if (code != cudaSuccess) throw_cuda_error(code, call);
}

inline void synchronize(cudaStream_t stream) {
  check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
}

inline void synchronize_device() { check(cudaDeviceSynchronize(), "cudaDeviceSynchronize"); }

template <auto Destroy>
struct Deleter {
  template <class T>
  requires std::is_invocable_v<decltype(Destroy), T*>
  void operator()(T* handle) const noexcept { Destroy(handle); }
};

using RawStream = std::unique_ptr<CUstream_st, Deleter<cudaStreamDestroy>>;
using RawEvent = std::unique_ptr<CUevent_st, Deleter<cudaEventDestroy>>;
using RawGraph = std::unique_ptr<CUgraph_st, Deleter<cudaGraphDestroy>>;
using RawExecutable = std::unique_ptr<CUgraphExec_st, Deleter<cudaGraphExecDestroy>>;
using DriverPool = std::unique_ptr<CUmemPoolHandle_st, Deleter<cudaMemPoolDestroy>>;
using DeviceMemory = std::unique_ptr<std::byte, Deleter<cudaFree>>;
using PinnedMemory = std::unique_ptr<std::byte, Deleter<cudaFreeHost>>;

/// Non-blocking.
[[nodiscard]] RawStream make_stream();
[[nodiscard]] RawEvent make_event();
/// With the release threshold raised, so that it keeps its memory. A limit of 0 is none.
[[nodiscard]] DriverPool make_driver_pool(cudaMemLocationType location = cudaMemLocationTypeDevice,
                                          std::size_t limit = 0);
[[nodiscard]] std::size_t pool_bytes(cudaMemPool_t pool, cudaMemPoolAttr counter);
[[nodiscard]] DeviceMemory malloc_device(std::size_t bytes);
[[nodiscard]] PinnedMemory malloc_pinned(std::size_t bytes);

[[nodiscard]] inline void* malloc_async(std::size_t bytes, cudaMemPool_t pool,
                                        cudaStream_t stream) {
  void* data = nullptr;
  check(cudaMallocFromPoolAsync(&data, bytes, pool, stream), "cudaMallocFromPoolAsync");
  return data;
}

/// In thread-local mode. The capture ends even if `work` throws.
[[nodiscard]] RawGraph capture(cudaStream_t stream, const std::function<void()>& work);
[[nodiscard]] RawExecutable instantiate(cudaGraph_t graph);

inline void copy_on(cudaStream_t stream, void* to, const void* from, std::size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "cudaMemcpyAsync");
}

/// cudaMemcpy, until the bytes have arrived.
void copy_and_wait(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind);

}  // namespace bench

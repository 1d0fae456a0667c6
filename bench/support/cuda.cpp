#include "support/cuda.hpp"

#include <cstdint>
#include <stdexcept>
#include <string>

namespace bench {

void throw_cuda_error(cudaError_t code, const char* call) {
  cudaGetLastError();
  throw std::runtime_error(std::string(call) + ": " + cudaGetErrorString(code));
}

RawStream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  return RawStream(stream);
}

RawEvent make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  return RawEvent(event);
}

DriverPool make_driver_pool(cudaMemLocationType location, std::size_t limit) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = location;
  properties.maxSize = limit;
  cudaMemPool_t handle = nullptr;
  check(cudaMemPoolCreate(&handle, &properties), "cudaMemPoolCreate");
  DriverPool pool(handle);
  std::uint64_t keep = UINT64_MAX;
  check(cudaMemPoolSetAttribute(handle, cudaMemPoolAttrReleaseThreshold, &keep),
        "cudaMemPoolSetAttribute");
  return pool;
}

std::size_t pool_bytes(cudaMemPool_t pool, cudaMemPoolAttr counter) {
  std::uint64_t bytes = 0;
  check(cudaMemPoolGetAttribute(pool, counter, &bytes), "cudaMemPoolGetAttribute");
  return bytes;
}

DeviceMemory malloc_device(std::size_t bytes) {
  void* data = nullptr;
  check(cudaMalloc(&data, bytes), "cudaMalloc");
  return DeviceMemory(static_cast<std::byte*>(data));
}

PinnedMemory malloc_pinned(std::size_t bytes) {
  void* data = nullptr;
  check(cudaMallocHost(&data, bytes), "cudaMallocHost");
  return PinnedMemory(static_cast<std::byte*>(data));
}

RawGraph capture(cudaStream_t stream, const std::function<void()>& work) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
  cudaGraph_t graph = nullptr;
  try {
    work();
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), "cudaStreamEndCapture");
  return RawGraph(graph);
}

RawExecutable instantiate(cudaGraph_t graph) {
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph, 0), "cudaGraphInstantiate");
  return RawExecutable(executable);
}

void copy_and_wait(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  check(cudaMemcpy(to, from, bytes, kind), "cudaMemcpy");
  if (kind != cudaMemcpyDeviceToHost) synchronize(nullptr);
}

}  // namespace bench

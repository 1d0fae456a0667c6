// The CUDA runtime as the tests use it directly, on the simulator and on the GPU alike.
#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <concepts>
#include <cstddef>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>

#define REQUIRE_CUDA(...) REQUIRE(std::string(cudaGetErrorName(__VA_ARGS__)) == "cudaSuccess")

namespace gpubuf::test {

inline constexpr std::size_t kib = std::size_t{1} << 10;
inline constexpr std::size_t mib = std::size_t{1} << 20;
inline constexpr std::size_t gib = std::size_t{1} << 30;

bool simulated() noexcept;

/// On the simulator, a violation if another thread touches the stream. A GPU would only crash.
void confine_to_this_thread(cudaStream_t stream);

/// For helpers and other threads, where Catch2's macros cannot go.
inline void check_cuda(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorName(result));
}

/// Polls for up to ten seconds.
template <std::predicate Condition>
[[nodiscard]] bool eventually(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return true;
}

/// A stream that the library does not own. It converts to Stream through get().
class RawStream {
public:
  explicit RawStream(unsigned flags = cudaStreamNonBlocking) {
    check_cuda(cudaStreamCreateWithFlags(&handle_, flags));
  }
  RawStream(const RawStream&) = delete;
  RawStream& operator=(const RawStream&) = delete;
  ~RawStream() { destroy(); }

  [[nodiscard]] cudaStream_t get() const noexcept { return handle_; }
  [[nodiscard]] cudaStream_t release() noexcept { return std::exchange(handle_, nullptr); }
  void destroy() noexcept {
    if (handle_ != nullptr) cudaStreamDestroy(release());
  }

private:
  cudaStream_t handle_ = nullptr;
};

/// What `body` queues on `stream`, captured and instantiated. Throws if the capture was spoiled;
/// if `body` throws, the capture is ended first.
class Graph {
public:
  template <std::invocable Body>
  Graph(cudaStream_t stream, Body body, cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal)
      : Graph() {
    check_cuda(cudaStreamBeginCapture(stream, mode));
    try {
      body();
    } catch (...) {
      cudaStreamEndCapture(stream, &graph_);
      throw;
    }
    check_cuda(cudaStreamEndCapture(stream, &graph_));
    check_cuda(cudaGraphInstantiateWithFlags(&executable_, graph_, 0));
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { destroy(); }

  void launch(cudaStream_t stream) const { check_cuda(cudaGraphLaunch(executable_, stream)); }

  /// Leaves the executable, which can still be launched.
  void destroy_graph() noexcept {
    if (graph_ != nullptr) cudaGraphDestroy(std::exchange(graph_, nullptr));
  }
  void destroy() noexcept {
    if (executable_ != nullptr) cudaGraphExecDestroy(std::exchange(executable_, nullptr));
    destroy_graph();
  }

private:
  Graph() = default;  // delegated to, so that the destructor runs if a capture throws

  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace gpubuf::test

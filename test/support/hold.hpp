// Stops a stream, so that a test decides what has run and what has not.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

namespace gpubuf::test {

/// Queues work that waits for release(): a host function on the simulator, a kernel on the GPU. It
/// gives up after some seconds, so that a call which wrongly waits for it fails and does not hang.
class Hold {
public:
  explicit Hold(cudaStream_t stream);
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold() { release(); }

  /// Both may be called from any thread, and neither calls CUDA.
  void release() noexcept;
  [[nodiscard]] bool timed_out() const noexcept;

private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace gpubuf::test

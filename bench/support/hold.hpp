// Keeping a stream busy until the host says so.
#pragma once

#include <atomic>
#include <chrono>
#include <new>

#include "support/cuda.hpp"
#include "support/spin.hpp"

namespace bench {

/// Later work on the stream waits until this ends, or for a second: a caller that comes to wait for
/// the stream is slow, and does not hang.
class Hold {
public:
  explicit Hold(cudaStream_t stream) : stream_(stream) {
    launch_spin(stream, std::chrono::seconds(1), released_);
  }
  ~Hold() {
    std::atomic_ref(*released_).store(1);
    cudaStreamSynchronize(stream_);
  }

private:
  cudaStream_t stream_;
  PinnedMemory memory_ = malloc_pinned(sizeof(int));
  int* released_ = new (memory_.get()) int(0);
};

}  // namespace bench

// Keeping a stream busy, for rows that time what happens before and after it goes on.
#pragma once

#include <atomic>
#include <chrono>
#include <new>

#include "support/cuda.hpp"
#include "support/spin.hpp"

namespace bench {

/// Unlike a Hold, it can be opened at no cost and used again. It opens by itself after a second.
class Gate {
public:
  /// The stream must have passed the gate's last closing.
  void close(cudaStream_t stream) {
    std::atomic_ref(*is_open_).store(0);
    launch_spin(stream, std::chrono::seconds(1), is_open_);
  }
  void open() noexcept { std::atomic_ref(*is_open_).store(1); }

private:
  PinnedMemory memory_ = malloc_pinned(sizeof(int));
  int* is_open_ = new (memory_.get()) int(0);
};

}  // namespace bench

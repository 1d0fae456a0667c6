// The same source text, built in each default-stream mode.
#pragma once

#include <gpubuf/gpubuf.hpp>

/// Made on stream 0, with a raw cudaMemsetAsync of `byte` queued on stream 0.
gpubuf::DeviceBuffer<unsigned char> make_in_per_thread_mode(int byte);

// Static, so that each source file keeps its own.
static inline gpubuf::DeviceBuffer<unsigned char> make_on_stream_zero(int byte) {
  gpubuf::DeviceBuffer<unsigned char> buffer(4096, nullptr);
  cudaMemsetAsync(buffer.data(), byte, buffer.size(), nullptr);
  return buffer;
}

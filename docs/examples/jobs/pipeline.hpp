// A double-buffered upload, kernel and download, from ordinary memory to ordinary memory.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <gpubuf/gpubuf.hpp>
#include <span>

namespace jobs {

/// Calls `launch(data, count, stream)` on each chunk of `input`, in place on the device. `output`
/// is as long as `input`, and complete on return.
template <std::invocable<float*, std::size_t, cudaStream_t> Launch>
void run_pipeline(std::span<const float> input, std::span<float> output, std::size_t chunk,
                  const std::array<gpubuf::Stream, 2>& streams, Launch launch) {
  std::array<gpubuf::DeviceBuffer<float>, 2> buffers;
  const std::size_t chunks = (input.size() + chunk - 1) / chunk;

  // A pageable download blocks, so chunk i is started first: its kernel runs meanwhile.
  for (std::size_t i = 0; i <= chunks; ++i) {
    if (i < chunks) {
      const auto part = input.subspan(i * chunk, std::min(chunk, input.size() - i * chunk));
      auto& buffer = buffers[i % 2] = gpubuf::to_device(part, streams[i % 2]);
      launch(buffer.data(), buffer.size(), buffer.stream());
    }
    if (i > 0) {
      auto& done = buffers[(i - 1) % 2];
      gpubuf::copy_sync(done, output.subspan((i - 1) * chunk, done.size()), done.stream());
      done.reset();
    }
  }
}

}  // namespace jobs

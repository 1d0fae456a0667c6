// Upload, kernel and download, overlapped by one thread, from ordinary memory to ordinary memory.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <gpubuf/transfer.hpp>
#include <span>
#include <vector>

namespace jobs {

struct PipelineStreams {
  gpubuf::Stream up = gpubuf::Stream::create();
  gpubuf::Stream work = gpubuf::Stream::create();
  gpubuf::Stream down = gpubuf::Stream::create();
};

/// Calls `launch(data, count, stream)` on each chunk of `input`, in place on the device. `output`
/// is as long as `input`, and complete on return.
template <std::invocable<float*, std::size_t, cudaStream_t> Launch>
void run_pipeline(std::span<const float> input, std::span<float> output, std::size_t chunk,
                  const PipelineStreams& streams, Launch launch) {
  const auto& [up, work, down] = streams;
  std::vector<gpubuf::Transfer> transfers;
  for (std::size_t at = 0; at < input.size(); at += chunk) {
    const std::size_t count = std::min(chunk, input.size() - at);
    gpubuf::DeviceBuffer<float> buffer(count, up);
    transfers.push_back(gpubuf::start_copy(input.subspan(at, count), buffer, up));
    work.wait(up);
    buffer.use_on(work);
    launch(buffer.data(), count, work.get());
    down.wait(work);
    transfers.push_back(gpubuf::start_copy(buffer, output.subspan(at, count), down));
  }  // the pool reuses each buffer once its download has run
  for (const gpubuf::Transfer& transfer : transfers) transfer.wait();
}

}  // namespace jobs

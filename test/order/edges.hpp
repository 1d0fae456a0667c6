// Checks whose set-up differs between the simulator and the GPU.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <functional>
#include <gpubuf/gpubuf.hpp>

#include "support/hold.hpp"
#include "support/messages.hpp"
#include "support/runtime.hpp"

namespace gpubuf::test {

/// `buffer` was made before, in the primary context.
inline void check_streams_are_refused_alike(const DeviceBuffer<int>& buffer, cudaStream_t named) {
  const Mentions cause("primary context");
  for (const cudaStream_t stream : {named, cudaStream_t{}, cudaStreamLegacy, cudaStreamPerThread}) {
    CHECK_REFUSED(std::invalid_argument, cause, read_value(buffer, 0, stream));
  }
  CHECK_REFUSED(std::invalid_argument, cause, read_value(buffer, 0, Stream()));
  CHECK_REFUSED(std::invalid_argument, cause, Stream::legacy());
  CHECK_REFUSED(std::invalid_argument, cause, Stream::per_thread());
  CHECK(read_value(buffer, 0, buffer.stream()) == 5);
}

/// `capture(stream, body)` captures `body` on `stream` as a conditional node's, and runs the graph.
template <class Capture>
requires std::invocable<Capture, const Stream&, std::function<void()>>
void check_conditional_bodies(Capture capture) {
  const Stream home = Stream::create();
  const Stream captured = Stream::create();
  DeviceBuffer<int> buffer(100, home, DevicePool());
  DeviceBuffer<int> idle(100, Stream::create());
  capture(captured, [&] { fill_async(idle, 0, captured); });  // CUDA loads what such graphs need
  captured.synchronize();

  // CUDA may wait for the device to build or destroy such a graph, so each hold ends with its body.
  Hold hold(home);
  fill_async(buffer, 1, home);
  capture(captured, [&] {
    CHECK_REFUSED(std::invalid_argument, Mentions("use_on"), fill_async(buffer, 2, captured));
    fill_async(idle, 3, captured);
    CHECK_FALSE(hold.timed_out());
    hold.release();
  });
  CHECK(read_value(idle, 0, captured) == 3);

  Hold again(home);
  fill_async(buffer, 1, home);
  buffer.use_on(captured);
  capture(captured, [&] {
    fill_async(buffer, 2, captured);
    CHECK_FALSE(again.timed_out());
    again.release();
  });
  CHECK(read_value(buffer, 0, captured) == 2);
}

}  // namespace gpubuf::test

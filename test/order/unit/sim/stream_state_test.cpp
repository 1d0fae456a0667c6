// A stream's last user, who leaves while another thread holds the stream's lock.
#include "order/stream_state.hpp"

#include <catch2/catch_test_macros.hpp>
#include <future>
#include <gpubuf/sim.hpp>
#include <optional>

#include "cuda/driver.hpp"
#include "support/errors.hpp"
#include "support/runtime.hpp"
#include "support/sim/alone.hpp"

namespace gpubuf::detail {
namespace {

using test::eventually;

std::atomic<bool> is_stuck{false};
std::atomic<bool> may_go_on{false};
std::atomic<bool> gave_up{false};

// The process's next cuStreamIsCapturing does not return until it may go on.
void make_next_capture_query_stick() {
  static const Driver& real = driver();
  static Driver sticking = real;
  sticking.is_capturing = [](CUstream stream, CUstreamCaptureStatus* status) {
    if (!is_stuck.exchange(true)) gave_up = !eventually([] { return may_go_on.load(); });
    return real.is_capturing(stream, status);
  };
  loaded_driver.store(&sticking);
}

TEST_CASE("a callback that drops a stream does not wait for a thread that is stuck in CUDA") {
  RUN_ALONE();
  test::ErrorRecorder errors;
  const test::RawStream callbacks;
  const std::size_t streams_before = sim::usage(0).live_streams;
  std::optional<Stream> stream = Stream::create();
  StreamState* const state = StreamState::of(*stream);

  make_next_capture_query_stick();
  auto fence = std::async(std::launch::async,
                          [state, life = state->life()] { return state->fence_life(*life); });
  REQUIRE(eventually([] { return is_stuck.load(); }));
  const auto drop = [](void* data) { static_cast<std::optional<Stream>*>(data)->reset(); };
  REQUIRE_CUDA(cudaLaunchHostFunc(callbacks.get(), drop, &stream));
  REQUIRE_CUDA(cudaStreamSynchronize(callbacks.get()));
  may_go_on = true;

  CHECK(fence.get() != nullptr);
  CHECK_FALSE(gave_up);
  CHECK(eventually([&] { return sim::usage(0).live_streams == streams_before; }));
  CHECK(errors.take().empty());
}

}  // namespace
}  // namespace gpubuf::detail

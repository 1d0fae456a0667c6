// Other contexts, conditional bodies, and a CUDA that keeps failing.
#include "order/edges.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <gpubuf/sim.hpp>

#include "support/sim/alone.hpp"

namespace gpubuf::test {
namespace {

TEST_CASE("the streams of another context are all refused alike") {
  RUN_ALONE();
  const auto buffer = to_device(std::vector<int>{5}, Stream::create());
  sim::enter_other_context(0);
  check_streams_are_refused_alike(buffer, RawStream().get());
}

TEST_CASE("a call in a conditional node's body runs, or is refused with what to do") {
  check_conditional_bodies([](const Stream& stream, const std::function<void()>& body) {
    Graph(stream, [&] {
      sim::make_conditional_body(stream);
      body();
    }).launch(stream);
  });
}

TEST_CASE("an error that lasts is reported, and drain ends with everything released") {
  RUN_ALONE();
  const auto error = static_cast<cudaError_t>(GENERATE(220, 806, 999));
  const std::string call = GENERATE("cudaEventQuery", "");
  CAPTURE(error, call);
  ErrorRecorder errors;
  const Stream stream = Stream::create();
  const auto owner = std::make_shared<int>();
  DeviceBuffer<int> memory(100, stream);
  {
    Hold hold(stream);
    foreign(owner, memory.data(), 100, stream).reset();
    sim::fail_every_call(call, error);
  }
  drain();
  sim::fail_every_call(call, cudaSuccess);
  CHECK(owner.use_count() == 1);
  CHECK_FALSE(errors.take().empty());
}

TEST_CASE("a pool at its limit does not wait for ever for an event that cannot be queried") {
  RUN_ALONE();
  const ErrorRecorder errors;
  const Stream stream = Stream::create();
  const PinnedPool pool({.max_bytes = 2 * mib});
  const auto device = to_device_async(PinnedVector<char>(2 * mib, 1, pool), stream);
  sim::fail_every_call("cudaEventQuery", cudaErrorUnknown);
  const PinnedVector<char> next(2 * mib, 2, pool);
  CHECK(read_value(device, mib, stream) == 1);
}

}  // namespace
}  // namespace gpubuf::test

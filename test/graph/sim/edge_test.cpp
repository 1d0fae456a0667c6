// Edges of a capture that do not wait for the end of a kernel.
#include <gpubuf/graph.hpp>
#include <gpubuf/sim.hpp>

#include "lifetime/helpers.hpp"

namespace gpubuf::test::lifetime {

TEST_CASE("only an edge that means completion lets a capture reuse a block", "[graph]") {
  using sim::EarlyPort;
  const auto port = GENERATE(std::optional<EarlyPort>(), std::optional(EarlyPort::programmatic),
                             std::optional(EarlyPort::launch_completion));
  const Stream stream = Stream::create();
  const Stream side = Stream::create();
  const DevicePool pool;
  cudaEvent_t event = nullptr;
  REQUIRE_CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  bool is_reused = false;
  const auto graph = gpubuf::Graph::capture(stream, [&] {
    DeviceBuffer<int> x(mib, stream, pool);
    const int* const address = x.data();
    check_cuda(sim::launch(stream, "read", {sim::reads(address, x.size_bytes())}, {}));
    port ? sim::record_early_event(event, stream, *port)
         : check_cuda(cudaEventRecord(event, stream));
    x.reset();
    check_cuda(cudaStreamWaitEvent(side, event));
    is_reused = DeviceBuffer<int>::filled(mib, marker, side, pool).data() == address;
    stream.wait(side);
  });
  graph.launch(stream);  // the simulator reports a race, if there is one
  stream.synchronize();
  CHECK(is_reused == !port);
  REQUIRE_CUDA(cudaEventDestroy(event));
}

}  // namespace gpubuf::test::lifetime

// Uses every name that release 0.2 added to <gpubuf/sim.hpp>. Like the rest, it stays unchanged.
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/sim.hpp>
#include <stdexcept>

#include "../client.hpp"

using namespace gpubuf;

namespace {

void use_features() {
  sim::set_features(0, {.rdma = false,
                        .wsl2 = false,
                        .host_page_tables = false,
                        .shareable_memory = false,
                        .concurrent_managed_access = false});
  int concurrent = 1;
  EXPECT(cudaDeviceGetAttribute(&concurrent, cudaDevAttrConcurrentManagedAccess, 0) == cudaSuccess);
  EXPECT(concurrent == 0);
}

void use_failures() {
  sim::fail_every_call("cudaDeviceSynchronize", cudaErrorUnknown);
  for (int i = 0; i < 2; ++i) EXPECT(cudaDeviceSynchronize() == cudaErrorUnknown);
  sim::fail_every_call("cudaDeviceSynchronize", cudaSuccess);
  EXPECT(cudaDeviceSynchronize() == cudaSuccess);
}

void use_conditional_body() {
  const Stream stream = Stream::create();
  cudaGraph_t graph = nullptr, clone = nullptr;
  EXPECT(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  sim::make_conditional_body(stream);
  EXPECT(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
  EXPECT(cudaGraphClone(&clone, graph) == cudaErrorNotSupported);
  EXPECT(cudaGraphDestroy(graph) == cudaSuccess);
}

void use_other_context() {
  sim::enter_other_context(0);
  try {
    const DeviceBuffer<int> refused(1, Stream::legacy());
    EXPECT(false);
  } catch (const std::invalid_argument&) {
    EXPECT(cudaSetDevice(0) == cudaSuccess);
  }
}

}  // namespace

int main() {
  use_features();
  use_failures();
  use_conditional_body();
  use_other_context();
}

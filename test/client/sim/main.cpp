// Uses every name of <gpubuf/sim.hpp>.
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/sim.hpp>
#include <stdexcept>

#include "../client.hpp"

using namespace gpubuf;

namespace {

void use_machine() {
  sim::set_driver_present(true);
  sim::set_device_count(sim::max_devices);
  sim::set_memory_limit(0, sim::default_memory_limit);
  sim::set_features(0, sim::Features{.virtual_memory = true,
                                     .memory_pools = true,
                                     .host_register = true,
                                     .peer_access = true});
  sim::set_seed(7);
  sim::set_race_detection(true);
  sim::forbid_calls(false);
  EXPECT(!sim::has_context(1) && !sim::inside_call());
}

void use_kernels(const Stream& stream) {
  DeviceBuffer<int> x(1, stream);
  int* const data = x.data();
  const sim::Access access = sim::writes(data, sizeof(int));
  EXPECT(access.pointer == data && access.bytes == 4 && access.mode == sim::AccessMode::write);
  EXPECT(sim::reads(data, 4).mode == sim::AccessMode::read);
  const auto body = [=] { *static_cast<int*>(sim::host_address(data)) = 5; };
  EXPECT(sim::launch(stream, "five", {access}, body) == cudaSuccess);
  EXPECT(read_value(x, 0, stream) == 5);

  const sim::Usage usage = sim::usage(0);
  EXPECT(usage == sim::usage(0) && usage.device_bytes != 0 && usage.reserved_address_bytes != 0);
  EXPECT(usage.pinned_bytes == 0 && usage.live_streams == 1 && usage.live_events < 100);
  EXPECT(sim::call_count() >= sim::this_thread_call_count() && sim::call_count("cuMemMap") != 0);
}

void use_violations() {
  using enum sim::ViolationKind;
  [[maybe_unused]] constexpr sim::ViolationKind kinds[] = {
      unordered_access,      use_after_free,  out_of_bounds,  data_race,
      dead_handle,           invalid_free,    invalid_copy,   wrong_device,
      call_in_host_function, call_after_fork, forbidden_call, spoiled_capture};
  bool seen = false;
  const sim::ViolationHandler old = sim::set_violation_handler([&](const sim::Violation& found) {
    seen = found.kind == invalid_free && !found.message.empty();
  });
  EXPECT(cudaFree(&seen) != cudaSuccess && seen);
  sim::set_violation_handler(old);
}

void use_failures() {
  sim::fail_call(1, cudaErrorUnknown);
  EXPECT(cudaDeviceSynchronize() == cudaErrorUnknown);
  const sim::InjectedFailure failure = sim::clear_failure();
  EXPECT(failure && failure.fired && failure.call == "cudaDeviceSynchronize");
  sim::poison_context(0);
  EXPECT(cudaDeviceSynchronize() != cudaSuccess);
}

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

void use_lasting_failures() {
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
  use_machine();
  use_kernels(Stream::create());
  use_violations();
  use_features();
  use_lasting_failures();
  use_conditional_body();
  use_other_context();
  use_failures();  // last, since it poisons the device
}

// Managed and Shareable on machines that are short of memory, or lack something.
#include <gpubuf/sim.hpp>

#include "lifetime/helpers.hpp"
#include "support/driver.hpp"
#include "support/errors.hpp"
#include "support/messages.hpp"
#include "support/sim/alone.hpp"

namespace gpubuf::test::lifetime {
namespace {

bool is_fit_for_rdma(const void* data) {
  unsigned fit = 0;
  DRIVER(cuPointerGetAttribute)
  (&fit, CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, reinterpret_cast<CUdeviceptr>(data));
  return fit != 0;
}

}  // namespace

TEMPLATE_TEST_CASE("a full device waits for pending frees and takes the pools' idle memory",
                   "[managed][shareable]", Managed, Shareable) {
  RUN_ALONE();
  sim::set_memory_limit(0, 32 * mib);
  const Stream stream = Stream::create();
  using Bytes = DeviceBuffer<std::byte, Owning, TestType>;
  DeviceBuffer<std::byte>(24 * mib, stream).reset();
  for (std::size_t round = 0; round < 20; ++round) {
    Bytes buffer((18 + round % 3 * 6) * mib, stream);
    fill_async(buffer.subview(0, 100), std::byte{1}, stream);
  }
  {
    Hold hold(stream);
    Bytes(24 * mib, stream).reset();
    const auto releaser = std::async(std::launch::async, [&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      hold.release();
    });
    CHECK_NOTHROW(Bytes(18 * mib, Stream::create()));
  }
  CHECK(DeviceBuffer<std::byte>(30 * mib, stream).size() == 30 * mib);
  CHECK_REFUSED(OutOfMemory, Mentions(33 * mib), Bytes(33 * mib, stream));
  drain();
  CHECK(sim::usage(0).device_bytes == 0);
}

TEMPLATE_TEST_CASE("a fault or a reset under a pending free is silent", "[managed][shareable]",
                   Managed, Shareable) {
  RUN_ALONE();
  ErrorRecorder errors;
  for (const bool faults : {false, true}) {
    filled(original, Stream::create(), TestType()).reset();
    if (faults) sim::poison_context(0);
    drain();
    filled(original, (cudaDeviceReset(), Stream::create()), TestType()).reset();
    REQUIRE_CUDA(cudaStreamSynchronize(nullptr));
    drain();
    const Stream stream = Stream::create();
    CHECK(all_are(to_host(filled(marker, stream, TestType()), stream), marker));
  }
  drain();
  CHECK(sim::usage(0).device_bytes == 0);
  CHECK(errors.take().empty());
}

TEST_CASE("a shareable buffer that outlives a reset gives its pages back", "[shareable]") {
  RUN_ALONE();
  ErrorRecorder errors;
  Owner<Shareable> x(count, Stream::create());
  Owner<Shareable> dropped(count, x.stream());
  cudaGraph_t graph = nullptr;  // ends with its context
  REQUIRE_CUDA(cudaStreamBeginCapture(x.stream(), cudaStreamCaptureModeThreadLocal));
  fill_async(dropped, marker, x.stream());
  REQUIRE_CUDA(cudaStreamEndCapture(x.stream(), &graph));
  dropped.reset();
  drain();  // which leaves that free to wait for the graph
  REQUIRE_CUDA(cudaDeviceReset());
  REQUIRE(sim::usage(0).device_bytes != 0);
  x.reset();
  drain();
  CHECK(sim::usage(0).device_bytes == 0);
  CHECK(sim::usage(0).reserved_address_bytes == 0);
  CHECK(errors.take().empty());
}

TEST_CASE("shared memory goes back when its buffer and its last import are gone", "[shareable]") {
  RUN_ALONE();
  const Stream stream = Stream::create();
  Owner<Shareable> x(count, stream);
  std::vector<SharedBuffer<int>> imports(100);
  for (auto& each : imports) each = import_memory<int>(export_memory(x), stream);
  x.reset();
  imports.resize(1);
  drain();
  CHECK(sim::usage(0).device_bytes == 2 * mib);
  imports.clear();
  drain();
  CHECK(sim::usage(0).device_bytes == 0);
  CHECK(sim::usage(0).reserved_address_bytes == 0);
}

TEST_CASE("shareable memory is fit for RDMA where the driver allows it", "[shareable]") {
  RUN_ALONE();
  sim::set_device_count(3);
  sim::set_features(1, {.wsl2 = true});
  sim::set_features(2, {.shareable_memory = false});
  const auto make = [](int device) {
    return Owner<Shareable>(1, Stream::create({.device = device}));
  };
  const auto offered = make(0);
  CHECK(is_fit_for_rdma(offered.data()));
  const auto refused = make(1);
  CHECK_FALSE(is_fit_for_rdma(refused.data()));
  CHECK_REFUSED(CudaError, Mentions("device 2 cannot share"), make(2));
}

TEST_CASE("another GPU reaches shareable memory by peer access or by an import", "[shareable]") {
  RUN_ALONE();
  sim::set_device_count(3);
  sim::set_features(2, {.peer_access = false});
  const Stream home = Stream::create();
  const Stream peer = Stream::create({.device = 1});
  const auto x = filled(original, home, Shareable{.peer_access = true});
  home.synchronize();
  CHECK(all_are(to_host(borrow(x.data(), count, 1), peer), original));
  const auto y = import_memory<int>(export_memory(x), peer);
  CHECK(y.device() == 1);
  CHECK(all_are(to_host(y, peer), original));
  CHECK_REFUSED(CudaError, Mentions("device 2 can reach"),
                import_memory<int>(export_memory(x), Stream::create({.device = 2})));
}

TEST_CASE("a prefetch goes to any device that can do one, and is left out on the others",
          "[managed]") {
  RUN_ALONE();
  sim::set_device_count(3);
  sim::set_features(2, {.concurrent_managed_access = false});
  const Owner<Managed> buffer(count, Stream::create());
  prefetch_async(buffer, Stream::create({.device = 1}));
  prefetch_async(buffer, Stream::create({.device = 2}));
  prefetch_to_host_async(buffer, Stream::create({.device = 2}));
  int location = 0;
  REQUIRE_CUDA(cudaMemRangeGetAttribute(&location, sizeof location,
                                        cudaMemRangeAttributeLastPrefetchLocation, buffer.data(),
                                        buffer.size_bytes()));
  CHECK(location == 1);
}

}  // namespace gpubuf::test::lifetime

// Machines that differ from the usual one, and runtimes newer than the toolkit.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/sim.hpp>

#include "support/data.hpp"
#include "support/driver.hpp"
#include "support/errors.hpp"
#include "support/hold.hpp"
#include "support/host_memory.hpp"
#include "support/sim/alone.hpp"

namespace gpubuf::test {
namespace {

TEST_CASE("every driver function is fetched for a stated version") {
  RUN_ALONE();
  const RawStream raw;
  CHECK(Stream(raw).device() == 0);  // through cuStreamGetCtx, which has had two signatures
  CHECK(sim::call_count("cudaGetDriverEntryPoint") +
            sim::call_count("cudaGetDriverEntryPointByVersion") ==
        1);

  // What a look-up with no version gives is the newer one, which writes to its third argument.
  CUcontext context = nullptr;
  void* green = &context;
  using Newer = CUresult(CUstream, CUcontext*, void**);
  CHECK(driver_function<Newer>("cuStreamGetCtx")(raw.get(), &context, &green) == CUDA_SUCCESS);
  CHECK(green == nullptr);
}

// A context reads its device's features once, so each set needs a process of its own.
void check_pool_works_with(sim::Features features) {
  sim::set_features(0, features);
  ErrorRecorder errors;
  const Stream stream = Stream::create();
  const DevicePool pool;
  const auto values = pattern(3 * mib);
  const auto first = to_device(values, stream, pool);
  CHECK(same_bytes(to_host(first.clone(), stream), values));
  CHECK(pool.backing() == Backing::virtual_memory);
  CHECK(errors.take().empty());
}

TEST_CASE("a pool works where RDMA is missing") {
  RUN_ALONE();
  check_pool_works_with({.rdma = false});
}

TEST_CASE("a pool works where RDMA is offered and then refused") {
  RUN_ALONE();
  check_pool_works_with({.wsl2 = true});
}

TEST_CASE("on WSL2 a batch of memory that the user registered does not kill the context") {
  RUN_ALONE();
  sim::set_features(0, {.wsl2 = true});
  const Stream stream = Stream::create();
  const HostMemory host(GENERATE(HostKind::registered, HostKind::pooled), 64 * kib);
  write_pattern(host.bytes(), 1);
  DeviceBuffer<std::byte> device(64 * kib, stream);
  CopyBatch batch;
  for (std::size_t at = 0; at < 64 * kib; at += 4 * kib) {
    batch.add(host.bytes().subspan(at, 4 * kib), device.subview(at, 4 * kib));
  }
  batch.submit(stream);
  CHECK(same_bytes(to_host(device, stream), host.bytes()));
}

TEST_CASE("with host page tables a pageable source has been read when the copy returns") {
  RUN_ALONE();
  sim::set_features(0, {.host_page_tables = true});
  const Stream stream = Stream::create();
  const auto values = pattern(1024);
  auto source = values;
  DeviceBuffer<std::uint32_t> device = to_device(values, stream);
  fill_bytes_async(device.subview(0, 512), 0, stream);
  SECTION("alone") { copy_async(source, device, stream); }
  SECTION("in rows with gaps") {
    copy_2d_async(source, 64, device, 64, 32, 8, stream);
    copy_2d_async(std::span(source).subspan(32), 64, device.subview(32), 64, 32, 8, stream);
  }
  SECTION("in a batch") {
    CopyBatch batch;
    batch.add(source, device);
    batch.submit(stream);
  }
  std::ranges::fill(source, 0);
  CHECK(same_bytes(to_host(device, stream), values));
}

TEST_CASE(
    "with host page tables foreign takes ordinary memory, and keeps it until its work is done") {
  RUN_ALONE();
  sim::set_features(0, {.host_page_tables = true});
  const auto owner = std::make_shared<std::vector<int>>(100);
  const RawStream raw;
  SharedBuffer<int> shared = foreign(owner, owner->data(), 100, raw);
  CHECK(shared.device() == 0);
  fill_async(shared, 0x01020304, raw);
  // Only a barrier can tell when a raw stream's work from before a capture is over.
  Graph(raw.get(), [&] { shared.reset(); }).destroy();
  CHECK(eventually([&] { return drain(), owner.use_count() == 1; }));
  CHECK(owner->back() == 0x01020304);
}

TEST_CASE("with host page tables a pinned region is not unmapped under a copy") {
  RUN_ALONE();
  sim::set_features(0, {.host_page_tables = true});
  const Stream stream = Stream::create();
  const PinnedPool pool;
  DeviceBuffer<int> device(100, stream);
  {
    const PinnedVector<int> unannounced(100, 7, pool);
    REQUIRE_CUDA(
        cudaMemcpyAsync(device.data(), unannounced.data(), 400, cudaMemcpyDefault, stream));
  }
  pool.trim();
  CHECK(read_value(device, 99, stream) == 7);
}

}  // namespace
}  // namespace gpubuf::test

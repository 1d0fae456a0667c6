// What is left of the pools after cudaDeviceReset, and the handler's view of them after a failure.
#include <catch2/catch_test_macros.hpp>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/sim.hpp>

#include "support/errors.hpp"
#include "support/hold.hpp"
#include "support/host_memory.hpp"
#include "support/sim/alone.hpp"

namespace gpubuf::test {
namespace {

void check_pinned_after_reset() {
  PinnedVector<int>(100).clear();
  REQUIRE_CUDA(cudaDeviceReset());
  const PinnedVector<int> pinned(100);
  CHECK(is_pinned(pinned.data()));
}

TEST_CASE("a pinned vector is pinned when it is the first thing made after a reset") {
  RUN_ALONE();
  check_pinned_after_reset();
}

TEST_CASE("a pinned vector is pinned after a reset where memory cannot be registered") {
  RUN_ALONE();
  sim::set_features(0, {.host_register = false});
  check_pinned_after_reset();
}

TEST_CASE("a stale bare free never hits a block that was made after the reset") {
  RUN_ALONE();
  sim::set_features(0, {.virtual_memory = false});
  REQUIRE_CUDA(cudaDeviceReset());
  ErrorRecorder errors;
  std::vector<void*> stale;
  for (int i = 0; i < 5; ++i) stale.push_back(Pooled().allocate(100, Stream::create()));
  REQUIRE_CUDA(cudaDeviceReset());

  const Stream stream = Stream::create();
  const DevicePool pool = DevicePool::default_pool();
  REQUIRE(DeviceBuffer<char>(1, stream).data() == stale[0]);  // CUDA gives the address again
  void* const fresh = pool.allocate(100, stream);
  for (void* const data : stale) Pooled().deallocate(data, 100, stream);
  CHECK(pool.stats().live_blocks == 1);
  pool.deallocate(fresh, 100, stream);
  CHECK(pool.stats().live_blocks == 0);
  CHECK(errors.take().empty());
}

TEST_CASE("a stale pinned free never hits a block that was made after the reset") {
  RUN_ALONE();
  sim::set_features(0, {.host_register = false});
  ErrorRecorder errors;
  const PinnedPool pool;
  void* const stale = pool.allocate(100);
  REQUIRE_CUDA(cudaDeviceReset());
  void* const fresh = pool.allocate(100);
  CHECK(fresh != stale);
  pool.deallocate(stale);
  CHECK(pool.stats().live_blocks == 1);
  pool.deallocate(fresh);
  CHECK(errors.take().empty());
}

TEST_CASE("a bare free on another device's stream 0 also waits for that of the memory's device") {
  RUN_ALONE();
  sim::set_device_count(2);
  sim::set_race_detection(true);
  const DevicePool pool({.device = 1});
  REQUIRE_CUDA(cudaSetDevice(1));
  void* const data = pool.allocate(mib, cudaStream_t{});
  Hold hold(cudaStreamLegacy);
  REQUIRE_CUDA(cudaMemsetAsync(data, 1, mib, cudaStreamLegacy));
  REQUIRE_CUDA(cudaSetDevice(0));
  pool.deallocate(data, mib, cudaStream_t{});
  pool.trim();
  CHECK(pool.stats().reserved_bytes >= mib);
}

TEST_CASE("the error handler may use the pool whose call failed") {
  RUN_ALONE();
  const Stream stream = Stream::create();
  const DevicePool pool;
  int calls = 0;
  set_error_handler([&](const std::exception&) {
    if (++calls > 1) return;
    pool.trim();
    const DeviceBuffer<char> made(16 * mib, stream, pool);
    CHECK(pool.stats().live_bytes == made.size());
  });
  DeviceBuffer<char>(4 * mib, stream, pool).reset();
  stream.synchronize();
  sim::fail_every_call("cuMemRelease", cudaErrorUnknown);
  pool.trim();
  sim::fail_every_call("cuMemRelease", cudaSuccess);
  CHECK(calls >= 1);
  set_error_handler({});
}

}  // namespace
}  // namespace gpubuf::test

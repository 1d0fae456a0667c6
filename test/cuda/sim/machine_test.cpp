// What the library asks of the runtime, and what it does on a machine that lacks something.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/sim.hpp>

#include "support/data.hpp"
#include "support/messages.hpp"
#include "support/policies.hpp"
#include "support/sim/alone.hpp"

namespace gpubuf::test {
namespace {

TEST_CASE("empty objects are made, moved and destroyed with no CUDA call") {
  const auto calls = sim::this_thread_call_count();
  {
    Stream stream;
    const Event event;
    DeviceBuffer<int> pooled;
    const DeviceBuffer<int, Owning, MallocAsync> async;
    const DeviceBuffer<int, Owning, Malloc> plain;
    const DeviceView<int> view = pooled;
    const SharedBuffer<int> shared = std::move(pooled).share();
    const Stream moved = std::move(stream);
    const PinnedPool pool;
    const PinnedVector<int> vector(pool);
    const auto buffer = PinnedBuffer<int>::zeroed(0);
    const CopyBatch batch;
    CHECK((view.empty() && shared.empty() && event.ready()));
  }
  CHECK(sim::this_thread_call_count() == calls);
}

TEMPLATE_LIST_TEST_CASE("a size that overflows throws before any CUDA call", "", AllPolicies) {
  const Stream stream = Stream::create();
  DeviceBuffer<double, Owning, TestType> buffer(1, stream);
  const auto calls = sim::this_thread_call_count();
  for (const std::size_t count : {SIZE_MAX, SIZE_MAX / 8 + 1, SIZE_MAX / 8}) {
    CHECK_THROWS_AS(decltype(buffer)(count, stream), std::length_error);
    CHECK_THROWS_AS(buffer.resize(count), std::length_error);
    CHECK_THROWS_AS(borrow(buffer.data(), count), std::length_error);
    CHECK_THROWS_AS(PinnedBuffer<double>::uninitialized(count), std::length_error);
  }
  CHECK(sim::this_thread_call_count() == calls);
}

TEST_CASE("borrowing with a device, and taking views, makes no CUDA call") {
  const Stream stream = Stream::create();
  DeviceBuffer<int> buffer(8, stream);
  const auto calls = sim::this_thread_call_count();
  CHECK(borrow(buffer.data(), 8, 0).subview(2).reinterpret_as<char>().size() == 24);
  CHECK(buffer.view().device() == 0);
  CHECK(sim::this_thread_call_count() == calls);
}

TEST_CASE("a counted stream is destroyed after its last handle and its last buffer") {
  RUN_ALONE();
  const auto live_streams = [] { return sim::usage(0).live_streams; };
  for (const bool adopted : {false, true}) {
    Stream stream = adopted ? Stream::adopt(RawStream().release()) : Stream::create();
    DeviceBuffer<int> buffer(8, stream);
    const std::size_t with_stream = live_streams();
    stream = Stream();
    CHECK(live_streams() == with_stream);
    buffer.reset();
    drain();
    CHECK(live_streams() == with_stream - 1);
  }
}

TEST_CASE("a failed call throws CudaError with its code and name, and leaves no stale error") {
  const Stream stream = Stream::create();
  stream.synchronize();
  sim::fail_call(1, cudaErrorNotPermitted);
  try {
    static_cast<void>(Stream::create());
    FAIL("nothing was thrown");
  } catch (const CudaError& error) {
    CHECK(error.code() == cudaErrorNotPermitted);
    CHECK(error.call() == sim::clear_failure().call);
    CHECK_THAT(error.what(), Mentions(error.call(), "cudaErrorNotPermitted"));
  }
  REQUIRE_CUDA(cudaGetLastError());
}

TEST_CASE("a failed free goes to the error handler, and what that throws is dropped") {
  const Stream stream = Stream::create();
  const auto drop_with_failure = [&] {
    const MallocAsync policy;
    void* const data = policy.allocate(123, stream);
    sim::fail_call(1);
    policy.deallocate(data, 123, stream);
    REQUIRE(sim::clear_failure());
  };
  ErrorRecorder recorder;
  drop_with_failure();
  const auto messages = recorder.take();
  REQUIRE(messages.size() == 1);
  CHECK_THAT(messages[0], Mentions("cudaFreeAsync", 123));

  set_error_handler([](const std::exception&) { throw std::runtime_error("from the handler"); });
  drop_with_failure();
  REQUIRE_CUDA(cudaGetLastError());
}

void check_everything_fails_with(const char* cause) {
  CHECK_REFUSED(CudaError, Mentions(cause), Stream::create());
  CHECK_REFUSED(CudaError, Mentions(cause), Stream::legacy());
  CHECK_REFUSED(CudaError, Mentions(cause), DevicePool());
  CHECK_REFUSED(CudaError, Mentions(cause), DeviceBuffer<int>(1, Stream()));
  CHECK_REFUSED(CudaError, Mentions(cause), DeviceBuffer<int, Owning, Malloc>(1, Stream()));
  CHECK_REFUSED(CudaError, Mentions(cause), DeviceBuffer<int, Owning, MallocAsync>(1, Stream()));
  CHECK_REFUSED(CudaError, Mentions(cause), PinnedVector<int>(1));
  CHECK(PinnedPool::default_pool().stats().reserved_bytes == 0);
  CHECK(HostVector<int>(3, 1).size() == 3);
  drain();
}

TEST_CASE("with no driver, calls name the cause and what to use") {
  RUN_ALONE();
  sim::set_driver_present(false);
  check_everything_fails_with("cudaErrorInsufficientDriver");
  CHECK_REFUSED(CudaError, Mentions("gpubuf::sim"), Stream::create());
}

TEST_CASE("with no device, calls name the cause and what to use") {
  RUN_ALONE();
  sim::set_device_count(0);
  check_everything_fails_with("cudaErrorNoDevice");
  CHECK_REFUSED(CudaError, Mentions("gpubuf::sim"), Stream::create());
}

TEST_CASE("without virtual memory, Pooled uses slabs") {
  RUN_ALONE();
  sim::set_features(0, {.virtual_memory = false});
  const Stream stream = Stream::create();
  const auto values = pattern(1000);
  const auto buffer = to_device(values, stream);
  CHECK(same_bytes(to_host(buffer, stream), values));
  CHECK(DevicePool::default_pool().backing() == Backing::slabs);
  CHECK_REFUSED(std::exception, Mentions("virtual memory", "slabs"),
                DevicePool({.backing = Backing::virtual_memory}));
}

TEST_CASE("without driver pools, MallocAsync says what to use and the other policies work") {
  RUN_ALONE();
  sim::set_features(0, {.memory_pools = false});
  const Stream stream = Stream::create();
  const auto values = pattern(1000);
  CHECK_REFUSED(CudaError, Mentions("pools", "Pooled"), to_device(values, stream, MallocAsync()));
  REQUIRE_CUDA(cudaGetLastError());
  CHECK(same_bytes(to_host(to_device(values, stream), stream), values));
  CHECK(same_bytes(to_host(to_device(values, stream, Malloc()), stream), values));
}

}  // namespace
}  // namespace gpubuf::test

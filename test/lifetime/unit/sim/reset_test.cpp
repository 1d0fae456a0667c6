// Deferred releases across a cudaDeviceReset.
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <future>
#include <gpubuf/gpubuf.hpp>

#include "order/deferred.hpp"
#include "support/errors.hpp"
#include "support/sim/alone.hpp"

namespace gpubuf::detail {
namespace {

TEST_CASE("a release that is pending at a reset runs after it, and asks about no dead event") {
  RUN_ALONE();
  test::ErrorRecorder errors;
  DeviceBuffer<int> memory(1000, Stream::create());
  std::atomic<int> releases = 0;
  auto shared = foreign(std::shared_ptr<void>(&releases, [&](void*) { ++releases; }), memory.data(),
                        memory.size(), memory.stream());
  fill_async(shared, 1, Stream::create());

  // CUDA allows no other thread on a device during its reset, so the one that polls events waits in
  // a job. A deleter that waits would not do: those have a thread of their own.
  std::promise<void> thread_is_waiting;
  std::promise<void> reset_is_over;
  defer({}, [&, over = reset_is_over.get_future().share()] {
    thread_is_waiting.set_value();
    over.wait();
  });
  thread_is_waiting.get_future().wait();

  shared.reset();
  CHECK(cudaDeviceReset() == cudaSuccess);
  CHECK(releases == 0);
  reset_is_over.set_value();
  drain();
  CHECK(releases == 1);
  CHECK(errors.take().empty());
}

}  // namespace
}  // namespace gpubuf::detail

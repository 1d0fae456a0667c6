// Fails each CUDA call of a job that is written against the C interface.
#include <atomic>
#include <functional>
#include <gpubuf/sim.hpp>
#include <gpubuf/snapshot.hpp>

#include "c/scene.hpp"
#include "support/sim/alone.hpp"

namespace gpubuf::test::c {
namespace {

/// Is C's error handler while it lives.
class Reports {
public:
  Reports() {
    const auto note = [](gpubuf_status status, const char* message, void* count) {
      if (status == GPUBUF_CUDA_ERROR && *message != '\0') ++*static_cast<std::atomic<int>*>(count);
    };
    REQUIRE_OK(gpubuf_set_error_handler(note, &of_cuda));
  }
  ~Reports() { gpubuf_set_error_handler(nullptr, nullptr); }

  static inline std::atomic<int> of_cuda{0};
};

/// Takes `data` through every kind of memory. A step that fails is repeated, and must then work.
class Job {
public:
  /// Whether it got as far as the nth call.
  bool run(const Scene& scene, std::uint64_t n) {
    const std::size_t size = scene.size;
    Bytes seen(size);
    CStream stream;
    CPool pool;
    CBuffer y;
    CBuffer view;
    CPinnedPool pinned_pool;
    CPinnedBuffer pinned;
    CTransfer transfer;
    CSnapshot snapshot;
    void* data = nullptr;
    sim::fail_call(n);
    step([&] { return gpubuf_stream_create(here, nullptr, stream.out()); });
    step([&] { return gpubuf_pool_create(here, nullptr, pool.out()); });
    step([&] { return gpubuf_pinned_pool_create(nullptr, pinned_pool.out()); });
    step([&] { return gpubuf_pinned_buffer_create(pinned_pool, size, pinned.out()); });
    step([&] { return gpubuf_buffer_create(pool, size, stream, y.out()); });
    step([&] { return gpubuf_fill_async("!", 1, y, 0, size, stream); });
    step([&] { return gpubuf_upload_async(scene.data.data(), y, 0, size / 2, stream); });
    step([&] { return gpubuf_copy_async(scene.x, size / 2, y, size / 2, size / 2, stream); });
    step([&] { return gpubuf_buffer_resize(y, 3 * size); });
    step([&] { return gpubuf_pool_sleep(pool, nullptr); });
    step([&] { return gpubuf_pool_snapshot(pool, snapshot.out()); });
    step([&] { return gpubuf_pool_wake(pool); });
    step([&] { return gpubuf_write_file_async(y, 0, scene.file, 0, size, stream); });
    step([&] { return gpubuf_read_file_async(scene.file, 0, y, size, size, stream); });
    step([&] { return gpubuf_buffer_data(y, &data); });
    step([&] { return gpubuf_buffer_borrow(data, 3 * size, view.out()); });
    step([&] { return gpubuf_pinned_buffer_data(pinned, &data); });
    step([&] { return gpubuf_download_async(view, size, data, size, stream); });
    step([&] { return gpubuf_upload_async(data, y, 2 * size, size, stream); });
    step([&] { return gpubuf_stream_wait(scene.other, stream); });
    step([&] { return gpubuf_buffer_use_on(y, scene.other); });
    step([&] { return gpubuf_pinned_buffer_use_on(pinned, scene.other); });
    step([&] { return gpubuf_buffer_done_on(y, scene.other); });
    step([&] {
      transfer.reset();
      const gpubuf_status status =
          gpubuf_start_download(y, 2 * size, seen.data(), size, scene.other, transfer.out());
      return status != GPUBUF_OK ? status : gpubuf_transfer_wait(transfer);
    });
    // The pool still has pages when it is released, so a leak of it shows.
    step([&] { return gpubuf_pool_trim(pool, 0); });
    for (const gpubuf_status status : {transfer.reset(), view.reset(), y.reset(), pinned.reset(),
                                       pool.reset(), pinned_pool.reset(), stream.reset()}) {
      REQUIRE_OK(status);
    }
    const sim::InjectedFailure failure = sim::clear_failure();
    INFO("the call that failed: " << failure.call);
    REQUIRE((seen == scene.data));
    return failure.fired;
  }

  int failed_steps = 0;

private:
  void step(const std::function<gpubuf_status()>& call) {
    const gpubuf_status status = call();
    if (status == GPUBUF_OK) return;
    ++failed_steps;
    INFO(outcome(status));
    REQUIRE((status == GPUBUF_OUT_OF_MEMORY ||
             (status == GPUBUF_CUDA_ERROR && gpubuf_last_error_code() != cudaSuccess)));
    REQUIRE(cudaPeekAtLastError() == cudaSuccess);
    REQUIRE_OK(call());
  }
};

sim::Usage settled_usage() {
  check_cuda(cudaDeviceSynchronize());
  REQUIRE_OK(gpubuf_drain());
  DevicePool::default_pool().trim();
  sim::Usage usage = sim::usage(0);
  usage.live_events = 0;  // cached
  return usage;
}

TEST_CASE("a CUDA call that fails under a C function is a status, and nothing is lost or leaked") {
  RUN_ALONE();
  const Reports reports;
  const Scene scene(16 * kib);
  Job job;
  REQUIRE_FALSE(job.run(scene, UINT32_MAX));  // what the library makes once is there now
  const sim::Usage before = settled_usage();
  bool fired = true;
  for (std::uint64_t n = 1; fired; ++n) {
    CAPTURE(n);
    sim::set_seed(n);
    fired = job.run(scene, n);
    REQUIRE(settled_usage() == before);
  }
  CHECK(job.failed_steps >= 50);
  CHECK(Reports::of_cuda >= 5);
  CHECK(scene.read(scene.x) == scene.data);
}

TEST_CASE_METHOD(Scene, "what a C++ callback throws does not cross a C function") {
  RUN_ALONE();
  CPool shared;
  CBuffer y;
  REQUIRE_OK(gpubuf_pool_default(here, shared.out()));
  on_out_of_memory(DevicePool::default_pool(), [](std::size_t) -> bool { throw 42; });
  CHECK_FAILS(GPUBUF_OTHER_ERROR, Mentions("callback"),
              gpubuf_buffer_create(shared, 1024 * gib, home, y.out()));
}

TEST_CASE("without a driver, a C function gives CUDA's code") {
  RUN_ALONE();
  sim::set_driver_present(false);
  CStream stream;
  CHECK_FAILS(GPUBUF_CUDA_ERROR, Mentions("gpubuf_stream_create"),
              gpubuf_stream_create(here, nullptr, stream.out()));
  CHECK(gpubuf_last_error_code() == cudaErrorInsufficientDriver);
}

}  // namespace
}  // namespace gpubuf::test::c

// Several devices, and devices that fill up, are reset or fault. A case that changes the simulated
// machine is hidden, and runs in a process of its own.
#include <gpubuf/sim.hpp>

#include "lifetime/helpers.hpp"
#include "lifetime/process.hpp"
#include "support/errors.hpp"
#include "support/messages.hpp"

#define PROCESS_CASE(name)                                                        \
  TEST_CASE(name, "[lifetime][process]") {                                        \
    CHECK(complaints_of_case("child at line " + std::to_string(__LINE__)) == ""); \
  }                                                                               \
  TEST_CASE("child at line " + std::to_string(__LINE__), "[.]")

namespace gpubuf::test::lifetime {
namespace {

int device_now() {
  int device = -1;
  check_cuda(cudaGetDevice(&device));
  return device;
}

void for_each_policy(std::invocable<Pooled> auto check) {
  std::apply([&](auto... policies) { (check(policies), ...); }, AllPolicies());
}

cudaError_t code_thrown_by(std::invocable auto call) {
  try {
    static_cast<void>(call());
  } catch (const CudaError& error) {
    return error.code();
  }
  return cudaSuccess;
}

// One of everything, with work queued between the parts.
struct Busy {
  Busy() {
    copy_async(pinned, pooled, other);
    copy_async(in_own_pool, from_driver, other);
    fill_async(from_malloc, marker, other);
    fill_async(shared, marker, other);
  }

  Stream stream = Stream::create();
  Stream other = Stream::create();
  DevicePool pool;
  PinnedPool pinned_pool;
  std::shared_ptr<std::atomic<int>> releases = std::make_shared<std::atomic<int>>();
  PinnedVector<int> pinned = PinnedVector<int>(count, original, pinned_pool);
  DeviceBuffer<int> staged = to_device(std::vector(mib, original), stream);
  DeviceBuffer<int> pooled{count, stream};
  DeviceBuffer<int> in_own_pool{count, Stream::per_thread(), pool};
  Owner<MallocAsync> from_driver{count, stream};
  Owner<Malloc> from_malloc{count, Stream::legacy()};
  SharedBuffer<int> shared =
      foreign(std::shared_ptr<void>(releases.get(), [counter = releases](void*) { ++*counter; }),
              from_malloc.data(), count, stream);
};

void check_default_pools_work() {
  const Stream stream = Stream::create();
  for (const Stream& home : {stream, Stream::legacy(), Stream::per_thread()}) {
    CHECK(all_are(to_host(to_device(PinnedVector<int>(count, marker), home), home), marker));
  }
  CHECK(all_are(to_host(to_device(std::vector(mib, marker), stream), stream), marker));
}

}  // namespace

PROCESS_CASE("loading the library and making empty objects calls no CUDA function") {
  {
    const Stream stream;
    const DeviceBuffer<int> buffer;
    const SharedBuffer<int> shared;
    const PinnedVector<int> pinned;
    const PinnedPool pool;
    drain();
  }
  CHECK(sim::call_count() == 0);
}

PROCESS_CASE("static destructors call no CUDA function") {
  static const Busy alive_at_exit;
  static const struct DestroyedFirst {
    ~DestroyedFirst() { sim::forbid_calls(true); }
  } guard;
  CHECK(sim::call_count() > 0);
}

PROCESS_CASE("each device has a default pool, and an exception frees each buffer on its device") {
  sim::set_device_count(3);
  for_each_policy([]<AllocationPolicy Policy>(const Policy& policy) {
    try {
      std::vector<Owner<Policy>> buffers;
      for (int device = 0; device < 3; ++device) {
        buffers.push_back(filled(device, Stream::create({.device = device}), policy));
        CHECK(buffers.back().device() == device);
        CHECK(sim::usage(device).device_bytes > 0);
        CHECK(DevicePool::default_pool(device).stats().live_blocks ==
              (std::same_as<Policy, Pooled> || std::same_as<Policy, Growable>));
      }
      throw std::runtime_error("unwind");
    } catch (const std::runtime_error& error) {
      REQUIRE(std::string(error.what()) == "unwind");
    }
    CHECK(device_now() == 0);
    for (int device = 2; device >= 0; --device) {
      REQUIRE_CUDA(cudaSetDevice(device));
      REQUIRE_CUDA(cudaDeviceSynchronize());
      CHECK(after_drain([&] {
        DevicePool::default_pool().trim();
        return sim::usage(device).device_bytes == 0;
      }));
    }
  });
}

PROCESS_CASE("a program that uses device 1 alone gives device 0 no context") {
  sim::set_device_count(2);
  REQUIRE_CUDA(cudaSetDevice(1));
  std::optional<Busy> busy(std::in_place);
  on_new_thread([&] {
    PinnedVector<int> cold(4 * mib, original);
    const PinnedVector<int> in_new_pool(count, original, PinnedPool());
    const auto copy = to_device(cold, busy->stream);
    cold.clear();
    cold.shrink_to_fit();
    if (!all_are(to_host(copy, busy->other), original)) throw std::runtime_error("wrong data");
  });
  on_new_thread([&] {
    busy.reset();
    drain();
    DevicePool::default_pool(1).trim();
    PinnedPool::default_pool().trim();
  });
  CHECK_FALSE(sim::has_context(0));
  CHECK(device_now() == 1);
}

PROCESS_CASE("a free waits for a copy to another device, with or without peer access") {
  sim::set_device_count(2);
  const bool peer_access = GENERATE(false, true);
  for (const int device : {0, 1}) sim::set_features(device, {.peer_access = peer_access});
  const Stream near = Stream::create({.device = 0});
  const Stream far = Stream::create({.device = 1});
  for_each_policy([&]<AllocationPolicy Policy>(const Policy& policy) {
    Owner<Policy> source = filled(original, near, policy);
    Owner<Policy> destination(count, far, policy);
    near.synchronize();
    Hold hold(far);
    copy_async(source, destination, far);
    free_under<Policy>(hold, [&] {
      CHECK(on_new_thread([&] {
        check_cuda(cudaSetDevice(1));
        source.reset();
        return device_now() == 1 && cudaGetLastError() == cudaSuccess;
      }));
    });
    const auto next = filled(marker, near, policy);
    let_run(near);
    hold.release();
    CHECK(all_are(to_host(destination, far), original));
    CHECK_FALSE(hold.timed_out());
  });
  CHECK(device_now() == 0);
}

PROCESS_CASE("address space, streams and events level off over 10,000 short-lived streams") {
  const auto usage_after = [](int streams) {
    for (int i = 0; i < streams; ++i) {
      const RawStream raw;
      filled(i, i % 2 == 0 ? Stream::create() : Stream(raw), Pooled()).reset();
    }
    drain();
    return sim::usage(0);
  };
  const sim::Usage early = usage_after(1000);
  const sim::Usage late = usage_after(9000);
  CHECK(late.reserved_address_bytes <= 2 * early.reserved_address_bytes);
  CHECK(late.device_bytes <= 2 * early.device_bytes);
  CHECK(late.live_events <= 2 * early.live_events + 64);
  CHECK(late.live_streams <= 2 * early.live_streams + 8);
}

PROCESS_CASE("out of memory under any policy first takes what the pools hold idle") {
  sim::set_memory_limit(0, 128 * mib);
  const Stream stream = Stream::create();
  const DevicePool idle({.backing = GENERATE(Backing::virtual_memory, Backing::slabs)});
  const auto check = [&]<AllocationPolicy Policy>(const Policy& policy) {
    using Bytes = DeviceBuffer<std::byte, Owning, Policy>;
    DeviceBuffer<std::byte>(90 * mib, Stream::create(), idle).reset();
    const Bytes large(90 * mib, stream, policy);
    CHECK_THROWS_AS(Bytes(90 * mib, stream, policy), OutOfMemory);
    CHECK(cudaGetLastError() == cudaSuccess);
  };
  check(Pooled());
  check(Malloc());
  check(MallocAsync());
  stream.synchronize();
}

TEST_CASE("a program may reset the device at the end of main", "[lifetime][process]") {
  CHECK(complaints_of(program("static_buffers") + " reset") == "");
}

PROCESS_CASE("after a device reset old objects throw or die in silence, and new ones work") {
  ErrorRecorder errors;
  for (int round = 0; round < 3; ++round) {
    check_default_pools_work();
    std::optional<Busy> old(std::in_place);
    drain();
    REQUIRE_CUDA(cudaDeviceReset());
    if (round == 0) old.reset();
    check_default_pools_work();
    if (round == 0) continue;

    const Stream fresh = Stream::create();
    constexpr cudaError_t destroyed = cudaErrorContextIsDestroyed;
    CHECK(code_thrown_by([&] { old->stream.synchronize(); }) == destroyed);
    CHECK(code_thrown_by([&] { return DeviceBuffer<int>(1, old->stream); }) == destroyed);
    CHECK(code_thrown_by([&] { return DeviceBuffer<int>(1, fresh, old->pool); }) == destroyed);
    CHECK(code_thrown_by([&] { fill_async(old->pooled, 0, fresh); }) == destroyed);
    const PinnedVector<int> pinned(count, marker, old->pinned_pool);
    CHECK(all_are(to_host(to_device(pinned, fresh), fresh), marker));
  }
  drain();
  CHECK(errors.take().empty());
}

PROCESS_CASE("memory cannot be adopted on a stream of another device") {
  sim::set_device_count(2);
  Owner<Malloc> owner(count, Stream::create({.device = 1}));
  CHECK_REFUSED(std::invalid_argument, Mentions("on device 1", "on device 0"),
                Owner<Malloc>::adopt(owner.data(), count, Stream::create()));
}

PROCESS_CASE("a reset takes cudaHostAlloc memory with it, and leaves no stale pinned block") {
  ErrorRecorder errors;
  sim::set_features(0, {.host_register = false});
  const PinnedPool pool;
  auto lost = PinnedBuffer<int>::zeroed(count, pool);
  REQUIRE_CUDA(cudaDeviceReset());
  const Stream fresh = Stream::create();
  pool.trim();
  CHECK(pool.stats().reserved_bytes == 0);
  lost.reset();
  const PinnedVector<int> pinned(count, marker, pool);
  CHECK(sim::usage(0).pinned_bytes == pool.stats().reserved_bytes);
  CHECK(all_are(to_host(to_device(pinned, fresh), fresh), marker));
  CHECK(errors.take().empty());
}

PROCESS_CASE("after a device fault nothing hangs: no copy, no drain and no exit") {
  // Never restored, so that the exit is covered too.
  set_error_handler([](const std::exception&) {});
  static const Busy alive_at_exit;
  std::optional<Busy> busy(std::in_place);
  std::optional<Busy> later(std::in_place);
  const auto releases = busy->releases;
  const PinnedPool full({.max_bytes = 4 * mib});
  std::vector<int> pageable(mib);
  const Stream stream = busy->stream;

  Hold hold(stream);
  copy_async(PinnedVector<int>(3 * mib / 4, 0, full), busy->staged.subview(mib / 4), stream);
  busy->shared.reset();
  const auto fails = [](auto call) {
    return std::async(std::launch::async, [=] { return code_thrown_by(call); });
  };
  auto upload = fails([&] { copy_sync(pageable, busy->staged, stream); });
  auto download = fails([&] { return to_host(busy->staged, stream); });
  auto at_limit = fails([&] { return PinnedVector<int>(3 * mib / 4, 0, full); });
  auto drained = fails([] { drain(); });
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  sim::poison_context(0);

  CHECK(upload.get() == cudaErrorIllegalAddress);
  CHECK(download.get() == cudaErrorIllegalAddress);
  at_limit.get();  // with the block or with the fault
  CHECK(drained.get() == cudaSuccess);
  CHECK(*releases == 1);
  CHECK(code_thrown_by([&] { fill_async(busy->pooled, 0, stream); }) == cudaErrorIllegalAddress);
  const auto later_releases = later->releases;
  later.reset();
  busy.reset();
  drain();
  CHECK(*later_releases == 1);
}

PROCESS_CASE("a device fault in the middle of a staged copy ends it with that error") {
  set_error_handler([](const std::exception&) {});
  std::vector<int> pageable(4 * mib);
  const bool uploads = GENERATE(true, false);
  for (std::uint64_t calls = 0;; calls += 3) {
    REQUIRE_CUDA(cudaDeviceReset());
    const Stream stream = Stream::create();
    DeviceBuffer<int> device(pageable.size(), stream);
    const std::uint64_t fault_at = sim::call_count() + calls;
    auto copy = std::async(std::launch::async, [&] {
      return code_thrown_by([&] {
        uploads ? copy_sync(pageable, device, stream) : copy_sync(device, pageable, stream);
      });
    });
    while (sim::call_count() < fault_at &&
           copy.wait_for(std::chrono::microseconds(20)) == std::future_status::timeout) {
    }
    sim::poison_context(0);
    const cudaError_t code = copy.get();
    drain();
    if (code == cudaSuccess) break;
    CHECK(code == cudaErrorIllegalAddress);
  }
}

}  // namespace gpubuf::test::lifetime

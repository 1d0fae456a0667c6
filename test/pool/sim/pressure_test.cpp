// The pools against a driver that runs out, fails or is watched.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/sim.hpp>

#include "support/data.hpp"
#include "support/hold.hpp"
#include "support/host_memory.hpp"
#include "support/messages.hpp"
#include "support/policies.hpp"
#include "support/sim/alone.hpp"

namespace gpubuf::test {
namespace {

using Bytes = DeviceBuffer<std::byte>;
using LibraryPolicies = std::tuple<Pooled, MallocAsync, Malloc>;

std::size_t device_bytes() { return sim::usage(0).device_bytes; }

TEMPLATE_LIST_TEST_CASE("a full device takes back what the pools hold idle before it throws", "",
                        LibraryPolicies) {
  RUN_ALONE();
  using Buffer = DeviceBuffer<std::byte, Owning, TestType>;
  sim::set_memory_limit(0, 256 * mib);
  const Stream stream = Stream::create();
  const DevicePool idle;
  Bytes(200 * mib, stream, idle).reset();

  const Buffer mended(150 * mib, stream);
  REQUIRE_CUDA(cudaGetLastError());
  CHECK(idle.stats().reserved_bytes <= 106 * mib);

  CHECK_REFUSED(OutOfMemory, Mentions(150 * mib + 1, "free"), Buffer(150 * mib + 1, stream));
  REQUIRE_CUDA(cudaGetLastError());
  CHECK(Buffer(64 * mib, stream).size() == 64 * mib);
}

TEST_CASE("drain waits for the end of a pool whose last handle was that of a job") {
  RUN_ALONE();
  const Stream stream = Stream::create();
  const std::size_t before = device_bytes();
  for (int round = 0; round < 20; ++round) {
    Hold hold(stream);
    {
      const DevicePool pool({.max_idle_bytes = 8 * mib});
      Bytes(64 * mib, stream, pool).reset();
    }
    hold.release();
    drain();
    REQUIRE(device_bytes() == before);
  }
}

TEST_CASE("a growth that the device cannot finish is rolled back") {
  RUN_ALONE();
  sim::set_memory_limit(0, 256 * mib);
  const Stream stream = Stream::create();
  const DevicePool pool({.backing = GENERATE(Backing::virtual_memory, Backing::slabs)});
  const auto values = pattern<std::byte>(mib);
  const Bytes kept = to_device(values, stream, pool);
  const Bytes elsewhere(100 * mib, stream);
  drain();
  const std::size_t reserved = pool.stats().reserved_bytes;
  const std::size_t taken = device_bytes();

  CHECK_THROWS_AS(Bytes(200 * mib, stream, pool), OutOfMemory);
  CHECK(pool.stats().reserved_bytes <= reserved);
  CHECK(device_bytes() <= taken);
  CHECK(same_bytes(to_host(kept, stream), values));
  CHECK(Bytes(100 * mib, stream, pool).size() == 100 * mib);
}

TEST_CASE("an initial reservation that does not fit throws and takes nothing") {
  RUN_ALONE();
  sim::set_memory_limit(0, 64 * mib);
  for (const Backing backing : {Backing::virtual_memory, Backing::slabs}) {
    CHECK_THROWS_AS(DevicePool({.initial_bytes = 128 * mib, .backing = backing}), OutOfMemory);
    drain();
    CHECK(device_bytes() == 0);
  }
}

TEST_CASE("reserved bytes are what the driver gave, and a dead pool returns them all") {
  RUN_ALONE();
  const Stream stream = Stream::create();
  for (const Backing backing : {Backing::virtual_memory, Backing::slabs}) {
    {
      const DevicePool pool({.backing = backing});
      const Bytes kept(3 * mib, stream, pool);
      Bytes(300 * mib, stream, pool).reset();
      CHECK(device_bytes() == pool.stats().reserved_bytes);
      stream.synchronize();
      pool.trim();
      CHECK(device_bytes() == pool.stats().reserved_bytes);
      CHECK(device_bytes() <= 32 * mib);
    }
    drain();
    CHECK(device_bytes() == 0);
    CHECK(sim::usage(0).reserved_address_bytes == 0);
  }
}

TEST_CASE("a warm pooled buffer makes no call that takes the driver's lock") {
  RUN_ALONE();
  const Stream stream = Stream::create();
  const auto locking_calls = [] {
    std::uint64_t calls = sim::call_count();
    for (const char* const name : {"cudaGetDevice", "cudaStreamIsCapturing", "cudaStreamGetId",
                                   "cuStreamIsCapturing", "cuCtxGetCurrent", "cuCtxGetId"}) {
      calls -= sim::call_count(name);
    }
    return calls;
  };
  Bytes(4 * kib, stream).reset();
  drain();
  const auto calls = locking_calls();
  for (int i = 0; i < 1000; ++i) Bytes(4 * kib, stream).reset();
  CHECK(locking_calls() == calls);
}

TEST_CASE("a warm pinned allocation only asks whether its device has been reset") {
  RUN_ALONE();
  const PinnedPool pool({.all_uses_announced = true});
  const auto use_pool = [&] {
    const PinnedVector<int> small(100, pool);
    const auto large = PinnedBuffer<std::byte>::uninitialized(5 * mib, pool);
  };
  use_pool();
  const auto calls = sim::call_count();
  const auto questions = sim::call_count("cuCtxGetId");
  for (int i = 0; i < 100; ++i) use_pool();
  CHECK(sim::call_count("cuCtxGetId") - questions == 200);
  CHECK(sim::call_count() - calls == 200);
}

TEST_CASE("a pinned region is registered once, and goes back with its pool") {
  RUN_ALONE();
  {
    const PinnedPool pool;
    const auto buffer = PinnedBuffer<std::byte>::uninitialized(40 * mib, pool);
    CHECK(sim::call_count("cudaHostRegister") == 1);
    CHECK(sim::usage(0).pinned_bytes == pool.stats().reserved_bytes);
  }
  drain();
  CHECK(sim::usage(0).pinned_bytes == 0);
}

TEST_CASE("where memory cannot be registered, the pinned pool falls back to cudaHostAlloc") {
  RUN_ALONE();
  sim::set_features(0, {.host_register = false});
  const Stream stream = Stream::create();
  const PinnedPool pool;
  const auto values = pattern(mib);
  {
    const auto buffer = PinnedBuffer<std::uint32_t>::from(values, pool);
    CHECK(is_pinned(buffer.data()));
    CHECK(sim::call_count("cudaHostAlloc") == 1);
    REQUIRE_CUDA(cudaGetLastError());
    CHECK(same_bytes(to_host(to_device(buffer, stream), stream), values));
  }
  pool.trim();
  CHECK(pool.stats().reserved_bytes == 0);
  CHECK(sim::call_count("cudaFreeHost") == 1);
}

}  // namespace
}  // namespace gpubuf::test

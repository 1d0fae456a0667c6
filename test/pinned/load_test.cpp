// The pinned pool in the shapes that servers have.
#include <barrier>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <future>
#include <gpubuf/gpubuf.hpp>

#include "support/hold.hpp"
#include "support/messages.hpp"
#include "support/runtime.hpp"

namespace gpubuf::test {
namespace {

using namespace std::chrono_literals;
using Bytes = PinnedBuffer<unsigned char>;

TEST_CASE("pinned sizes that grow reserve at most four times their peak") {
  const PinnedPool pool;
  const std::size_t step = GENERATE(mib, 7 * mib + 1);
  for (std::size_t bytes = step; bytes <= 130 * mib; bytes += step)
    Bytes::uninitialized(bytes, pool).reset();
  CHECK(pool.stats().peak_reserved_bytes <= 4 * pool.stats().peak_live_bytes);
}

TEST_CASE("a small pinned block does not hold a large region") {
  const PinnedPool pool({.max_bytes = 256 * mib});
  Bytes::uninitialized(128 * mib, pool).reset();
  const auto small = Bytes::uninitialized(GENERATE(std::size_t{4}, 3 * mib), pool);
  CHECK(Bytes::uninitialized(130 * mib, pool).size() == 130 * mib);
}

TEST_CASE("a large pinned request is served while another thread keeps small uploads going") {
  const PinnedPool pool({.max_bytes = 64 * mib});
  const Stream stream = Stream::create();
  DeviceBuffer<unsigned char> device(4 * kib, stream);
  Bytes::uninitialized(4 * kib, pool).reset();
  {
    std::vector<Bytes> filling;
    for (int i = 0; i < 7; ++i) filling.push_back(Bytes::uninitialized(8 * mib, pool));
  }
  std::atomic<bool> stops = false;
  auto uploads = std::async(std::launch::async, [&] {
    while (!stops) copy_async(Bytes::zeroed(4 * kib, pool), device, stream);
  });
  REQUIRE(eventually([&] { return pool.stats().allocations > 100; }));
  auto large =
      std::async(std::launch::async, [&] { return Bytes::uninitialized(32 * mib, pool).size(); });
  const bool in_time = large.wait_for(10s) == std::future_status::ready;
  stops = true;
  CHECK((in_time && large.get() == 32 * mib));
  uploads.get();
}

TEST_CASE("pinned waiters are served in order") {
  const PinnedPool pool({.max_bytes = 8 * mib});
  const Stream stream = Stream::create();
  DeviceBuffer<unsigned char> device(6 * mib, stream);
  auto source = Bytes::zeroed(6 * mib, pool);
  Hold hold(stream);
  copy_async(source, device, stream);
  source.reset();
  const auto ask = [&](std::size_t bytes) {
    auto request =
        std::async(std::launch::async, [=] { return Bytes::uninitialized(bytes, pool); });
    CHECK(request.wait_for(100ms) == std::future_status::timeout);
    return request;
  };
  auto first = ask(8 * mib);
  auto second = ask(kib);  // there is room for it, but the first needs that
  hold.release();
  const Bytes served = first.get();
  CHECK_THROWS_AS(second.get(), OutOfMemory);
}

TEST_CASE("running out of pinned memory says so if the cause is fragmentation") {
  const PinnedPool pool({.max_bytes = 4 * mib});
  std::vector<Bytes> blocks;
  for (int i = 0; i < 8; ++i) blocks.push_back(Bytes::uninitialized(mib / 2, pool));
  for (std::size_t i = 0; i < 8; i += 2) blocks[i].reset();
  CHECK_REFUSED(OutOfMemory, Mentions("fragmentation"), Bytes::uninitialized(2 * mib, pool));
}

TEST_CASE("a pinned pool's peak is exact, and its blocks can be freed, on any thread") {
  constexpr std::size_t threads = 8;
  const PinnedPool pool;
  std::vector<Bytes> kept(threads);
  std::barrier all(threads);
  const auto work = [&](std::size_t thread) {
    for (int i = 0; i < 20'000; ++i) Bytes::uninitialized(1000, pool).reset();  // they collide here
    kept[thread] = Bytes::uninitialized(1000, pool);
    all.arrive_and_wait();
    kept[(thread + 1) % threads].reset();
  };
  std::vector<std::future<void>> running;
  for (std::size_t i = 0; i < threads; ++i)
    running.push_back(std::async(std::launch::async, work, i));
  for (auto& thread : running) thread.get();
  CHECK(pool.stats().peak_live_bytes == threads * 1000);
  CHECK(pool.stats().live_bytes == 0);
  pool.trim();
  CHECK(pool.stats().reserved_bytes == 0);
}

}  // namespace
}  // namespace gpubuf::test

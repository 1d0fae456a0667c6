#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <future>
#include <gpubuf/gpubuf.hpp>
#include <random>
#include <vector>

#include "support/data.hpp"
#include "support/hold.hpp"
#include "support/host_memory.hpp"
#include "support/messages.hpp"

namespace gpubuf::test {
namespace {

using Bytes = PinnedBuffer<unsigned char>;

TEST_CASE("a pinned pool's default limit is finite, and a limit of zero is refused") {
  CHECK(default_pinned_limit() > 0);
  CHECK(default_pinned_limit() < unlimited / 2);
  CHECK(PinnedPool({}).stats() == PoolStats{.max_bytes = default_pinned_limit()});
  CHECK_REFUSED(std::invalid_argument, Mentions("max_bytes"), PinnedPool({.max_bytes = 0}));
}

TEST_CASE("pinned blocks are page-locked and have the alignment asked for") {
  const PinnedPool pool;
  for (const std::size_t alignment : {std::size_t{1}, 4 * kib, 4 * mib}) {
    auto* const data = static_cast<std::byte*>(pool.allocate(1001, alignment));
    CHECK(is_aligned(data, std::max<std::size_t>(alignment, 256)));
    CHECK((is_pinned(data) && is_pinned(data + 1000)));
    pool.deallocate(data);
  }
  CHECK(pool.allocate(0) == nullptr);
  pool.deallocate(nullptr);
  CHECK_REFUSED(std::invalid_argument, Mentions(300), pool.allocate(8, 300));
  CHECK_THROWS_AS(pool.allocate(SIZE_MAX), std::length_error);
}

TEST_CASE("pinned statistics count bytes as requested, and trim keeps what is live or asked for") {
  const PinnedPool pool({.all_uses_announced = true});
  auto kept = Bytes::from(pattern<unsigned char>(1001), pool);
  Bytes::uninitialized(40 * mib, pool).reset();
  const PoolStats stats = pool.stats();
  CHECK(stats.live_bytes == 1001);
  CHECK(stats.live_blocks == 1);
  CHECK(stats.peak_live_bytes == 40 * mib + 1001);
  CHECK(stats.allocations == 2);
  CHECK(stats.frees == 1);
  CHECK(stats.largest_free_block >= 40 * mib);

  pool.trim(stats.reserved_bytes);
  CHECK(pool.stats().reserved_bytes == stats.reserved_bytes);
  pool.trim();
  CHECK(pool.stats().reserved_bytes <= stats.reserved_bytes - 40 * mib);
  CHECK(same_bytes(kept, pattern<unsigned char>(1001)));
  pool.reset_peaks();
  CHECK(pool.stats().peak_live_bytes == 1001);
  CHECK(pool.stats().peak_reserved_bytes == pool.stats().reserved_bytes);

  kept.reset();
  pool.trim();
  CHECK(pool.stats().reserved_bytes == 0);
}

TEST_CASE("pinning a large block wastes at most 2 MiB") {
  const std::size_t bytes = GENERATE(129 * mib, (simulated() ? 64 * mib : gib) + 1);
  const PinnedPool pool;
  const auto buffer = Bytes::uninitialized(bytes, pool);
  CHECK(is_pinned(&buffer[bytes - 1]));
  CHECK(pool.stats().reserved_bytes <= bytes + 2 * mib);
}

TEST_CASE("a vector grown by push_back leaves nothing that trim cannot give back") {
  const PinnedPool pool;
  const std::size_t bytes = simulated() ? 32 * mib : gib;
  {
    PinnedVector<Blob<4 * kib>> vector(pool);
    while (vector.size() < bytes / (4 * kib)) vector.push_back({});
    pool.trim();
    CHECK(pool.stats().reserved_bytes <= bytes + 2 * mib);
  }
  pool.trim();
  CHECK(pool.stats().reserved_bytes == 0);
}

TEST_CASE("a pinned pool can be used up to its limit, and then gives the numbers") {
  const std::size_t limit = GENERATE(64 * kib, 16 * mib);
  const PinnedPool pool({.max_bytes = limit});
  auto half = Bytes::zeroed(limit / 2, pool);
  CHECK_REFUSED(OutOfMemory, Mentions(limit / 2 + 1, "live", "reserved", "limit", limit),
                Bytes::zeroed(limit / 2 + 1, pool));
  REQUIRE_CUDA(cudaGetLastError());
  half.reset();
  CHECK(Bytes::zeroed(limit, pool).size() == limit);
  CHECK(pool.stats().peak_reserved_bytes <= limit);
}

TEST_CASE("at its limit, a pinned pool waits for a block that is still being copied") {
  const Stream stream = Stream::create();
  const PinnedPool pool({.max_bytes = 4 * mib});
  const auto values = pattern<unsigned char>(3 * mib);
  auto source = Bytes::from(values, pool);
  DeviceBuffer<unsigned char> device(values.size(), stream);
  Hold hold(stream);
  copy_async(source, device, stream);
  source.reset();

  auto next = std::async(std::launch::async, [&] { return Bytes::zeroed(3 * mib, pool); });
  CHECK(next.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout);
  hold.release();
  CHECK(next.get().size() == 3 * mib);
  CHECK(same_bytes(to_host(device, stream), values));
}

TEST_CASE("one unfinished copy does not hold up the reuse of other pinned blocks") {
  const Stream held = Stream::create();
  const Stream free = Stream::create();
  const PinnedPool pool({.max_bytes = 8 * mib, .all_uses_announced = true});
  DeviceBuffer<unsigned char> stuck(mib, held);
  DeviceBuffer<unsigned char> moving(mib, free);
  const Hold hold(held);
  copy_async(Bytes::zeroed(mib, pool), stuck, held);
  for (int round = 0; round < 32; ++round) {
    copy_async(Bytes::zeroed(mib, pool), moving, free);
    free.synchronize();
  }
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("a pinned block is kept for work announced with use_on") {
  const Stream stream = Stream::create();
  const PinnedPool pool;
  const auto values = pattern(1000);
  DeviceBuffer<std::uint32_t> device(values.size(), stream);
  auto source = PinnedBuffer<std::uint32_t>::from(values, pool);
  const auto part = std::span(source).subspan(10, 5);

  Hold hold(stream);
  use_on(part, stream);
  REQUIRE_CUDA(cudaMemcpyAsync(device.data(), source.data(), 4000, cudaMemcpyDefault, stream));
  if (GENERATE(false, true)) done_on(part, stream);
  source.reset();
  const auto next = PinnedBuffer<std::uint32_t>::zeroed(values.size(), pool);
  hold.release();
  CHECK(same_bytes(to_host(device, stream), values));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("use_on refuses memory that is not from a pinned pool, and accepts an empty range") {
  const Stream stream = Stream::create();
  const std::vector<int> pageable(10);
  CHECK_REFUSED(std::invalid_argument, Mentions("PinnedPool"), use_on(pageable, stream));
  CHECK_REFUSED(std::invalid_argument, Mentions("PinnedPool"), done_on(pageable, stream));
  CHECK_NOTHROW(use_on(PinnedVector<int>(), stream));
}

TEST_CASE("threads that share a pinned pool never get each other's blocks") {
  const PinnedPool pool;
  const auto churn = [&](unsigned char thread) {
    std::mt19937 random(thread);
    std::vector<Bytes> live(16);
    bool intact = true;
    for (int round = 0; round < 1000; ++round) {
      const std::size_t slot = random() % live.size();
      const auto value = static_cast<unsigned char>(thread * live.size() + slot);
      Bytes& block = live[slot];
      intact &= block.empty() || (block[0] == value && block[block.size() - 1] == value);
      block = Bytes::uninitialized(1 + random() % (std::size_t{256} << random() % 10), pool);
      std::memset(block.data(), value, block.size());
    }
    return intact;
  };
  std::vector<std::future<bool>> threads;
  for (unsigned char i = 0; i < 4; ++i) threads.push_back(std::async(std::launch::async, churn, i));
  for (auto& thread : threads) CHECK(thread.get());
  CHECK(pool.stats().live_bytes == 0);
  CHECK(pool.stats().frees == 4000);
  pool.trim();
  CHECK(pool.stats().reserved_bytes == 0);
}

}  // namespace
}  // namespace gpubuf::test

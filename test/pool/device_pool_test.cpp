#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <future>
#include <gpubuf/gpubuf.hpp>
#include <random>
#include <vector>

#include "support/data.hpp"
#include "support/hold.hpp"
#include "support/messages.hpp"
#include "support/runtime.hpp"
#include "support/sanitizer.hpp"

#define EACH_BACKING GENERATE(Backing::virtual_memory, Backing::slabs)

namespace gpubuf::test {
namespace {

using Bytes = DeviceBuffer<unsigned char>;

// Writing the two ends shows that a block is mapped, and is cheap at any size.
void mark(Bytes& buffer, unsigned char value, const Stream& stream) {
  fill_async(buffer.subview(0, 1), value, stream);
  fill_async(buffer.subview(buffer.size() - 1), value, stream);
}

bool has_mark(const Bytes& buffer, unsigned char value, const Stream& stream) {
  return read_value(buffer, 0, stream) == value &&
         read_value(buffer, buffer.size() - 1, stream) == value;
}

TEST_CASE("device pool handles are equal if they share a pool") {
  const DevicePool pool({.backing = Backing::slabs});
  DevicePool other({});
  CHECK_FALSE(other == pool);
  CHECK(other.backing() != Backing::automatic);
  other = pool;
  CHECK(other == pool);
  CHECK(other.backing() == Backing::slabs);
  CHECK(other.device() == 0);
  CHECK(pool.stats() == PoolStats{.max_bytes = unlimited});
  CHECK(DevicePool::default_pool() == DevicePool::default_pool(0));
}

TEST_CASE("device pool options that make no sense are refused") {
  CHECK_REFUSED(std::invalid_argument, Mentions("max_bytes"), DevicePool({.max_bytes = 0}));
  CHECK_REFUSED(std::invalid_argument, Mentions(4 * mib, 8 * mib),
                DevicePool({.max_bytes = 4 * mib, .initial_bytes = 8 * mib}));
  CHECK_REFUSED(std::invalid_argument, Mentions(4321), DevicePool({.device = 4321}));
  CHECK_REFUSED(std::invalid_argument, Mentions(4321), DevicePool::default_pool(4321));
}

TEST_CASE("a buffer comes from the default pool unless it is given another") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  const auto default_allocations = [] { return DevicePool::default_pool().stats().allocations; };
  const auto before = default_allocations();
  const Bytes given(100, stream, pool);
  CHECK(*given.policy().pool() == pool);
  CHECK(default_allocations() == before);
  const Bytes plain(100, stream);
  CHECK(default_allocations() == before + 1);
  CHECK(pool.stats().allocations == 1);
}

TEST_CASE("device pool statistics count bytes as requested, and peaks can be reset") {
  const Stream stream = Stream::create();
  const DevicePool pool({.max_bytes = 256 * mib, .backing = EACH_BACKING});
  const Bytes small(1001, stream, pool);
  Bytes large(70 * mib + 1, stream, pool);
  const PoolStats full = pool.stats();
  CHECK(full.live_bytes == 70 * mib + 1002);
  CHECK(full.live_blocks == 2);
  CHECK(full.reserved_bytes >= full.live_bytes);
  CHECK(full.max_bytes == 256 * mib);

  large.reset();
  const PoolStats after = pool.stats();
  CHECK(after.live_bytes == 1001);
  CHECK(after.peak_live_bytes == full.live_bytes);
  CHECK(after.allocations == 2);
  CHECK(after.frees == 1);
  CHECK(after.largest_free_block > 70 * mib);
  CHECK(after.largest_free_block <= after.reserved_bytes);

  stream.synchronize();
  pool.trim();
  CHECK(pool.stats().peak_reserved_bytes == full.reserved_bytes);
  pool.reset_peaks();
  CHECK(pool.stats().peak_live_bytes == 1001);
  CHECK(pool.stats().peak_reserved_bytes == pool.stats().reserved_bytes);
}

TEST_CASE("a program that uses 1 MiB reserves at most 32 MiB") {
  const Stream stream = Stream::create();
  const DevicePool pool({.backing = EACH_BACKING});
  std::vector<Bytes> buffers;
  for (int i = 0; i < 16; ++i) buffers.emplace_back(64 * kib, stream, pool);
  CHECK(pool.stats().peak_reserved_bytes <= 32 * mib);
}

TEST_CASE("an initial reservation is made at once, and serves the first buffers") {
  const Stream stream = Stream::create();
  const DevicePool pool({.initial_bytes = 64 * mib, .backing = EACH_BACKING});
  const std::size_t reserved = pool.stats().reserved_bytes;
  CHECK(reserved >= 64 * mib);
  Bytes buffer(48 * mib, stream, pool);
  mark(buffer, 1, stream);
  CHECK(has_mark(buffer, 1, stream));
  CHECK(pool.stats().reserved_bytes == reserved);
}

TEST_CASE("idle memory beyond max_idle_bytes goes back without a trim") {
  const Stream stream = Stream::create();
  const DevicePool pool({.max_idle_bytes = 32 * mib, .backing = EACH_BACKING});
  Bytes(256 * mib, stream, pool).reset();
  stream.synchronize();
  CHECK(eventually([&] { return pool.stats().reserved_bytes <= 32 * mib; }));
}

TEST_CASE("a pool with peer access works on its own device") {
  const Stream stream = Stream::create();
  Bytes buffer(3 * mib, stream, DevicePool({.peer_access = true, .backing = EACH_BACKING}));
  mark(buffer, 9, stream);
  CHECK(has_mark(buffer, 9, stream));
}

TEST_CASE("a stream reuses its freed blocks, merged, without waiting for the GPU") {
  const Stream stream = Stream::create();
  const DevicePool pool({.backing = EACH_BACKING});
  const Hold hold(stream);
  Bytes(16 * mib, stream, pool).reset();
  const std::size_t reserved = pool.stats().reserved_bytes;
  for (const std::size_t pieces : {64U, 3U, 1U}) {
    std::vector<Bytes> buffers;
    for (std::size_t i = 0; i < pieces; ++i) buffers.emplace_back(15 * mib / pieces, stream, pool);
  }
  CHECK(pool.stats().reserved_bytes == reserved);
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("a pool can be used up to its limit, however small, and no further") {
  skip_under_sanitizer("the gaps after blocks count towards the limit");
  const std::size_t limit = GENERATE(4 * kib, mib, 64 * mib);
  const Stream stream = Stream::create();
  const DevicePool pool(
      {.max_bytes = limit, .backing = GENERATE(Backing::automatic, Backing::slabs)});
  std::vector<Bytes> buffers;
  for (int i = 0; i < 4; ++i) buffers.emplace_back(limit / 4, stream, pool);
  CHECK_THROWS_AS(Bytes(1, stream, pool), OutOfMemory);
  buffers.clear();
  CHECK(Bytes(limit, stream, pool).size() == limit);
  CHECK(pool.stats().peak_reserved_bytes <= limit);
}

TEST_CASE("running out of a pool gives the numbers, and leaves it working and no stale error") {
  const Stream stream = Stream::create();
  const DevicePool pool({.max_bytes = 64 * mib, .backing = EACH_BACKING});
  Bytes kept(40 * mib + 1, stream, pool);
  mark(kept, 5, stream);
  const PoolStats before = pool.stats();
  try {
    const Bytes refused(30 * mib + 3, stream, pool);
    FAIL("nothing was thrown");
  } catch (const OutOfMemory& error) {
    CHECK(error.requested_bytes() == 30 * mib + 3);
    CHECK_THAT(error.what(), Mentions(30 * mib + 3, "live", 40 * mib + 1, "reserved",
                                      pool.stats().reserved_bytes, "limit", 64 * mib, "free"));
  }
  REQUIRE_CUDA(cudaGetLastError());
  CHECK(pool.stats().live_bytes == before.live_bytes);
  CHECK(pool.stats().allocations == before.allocations);
  CHECK(has_mark(kept, 5, stream));
  CHECK(Bytes(8 * mib, stream, pool).size() == 8 * mib);
}

TEST_CASE("space freed on one stream serves a large request on another") {
  const Stream first = Stream::create();
  const Stream second = Stream::create();
  const DevicePool pool({.max_bytes = gib, .backing = EACH_BACKING});
  std::vector<Bytes> kept;
  Bytes large(700 * mib, first, pool);
  mark(large, 1, first);
  if (pool.backing() == Backing::virtual_memory) large.reset();  // a slab cannot be taken apart
  for (int i = 0; i < 4; ++i) mark(kept.emplace_back(4 * kib, first, pool), 2, first);
  large.reset();

  Bytes again(700 * mib, second, pool);
  mark(again, 3, second);
  CHECK(has_mark(again, 3, second));
  for (const Bytes& buffer : kept) CHECK(has_mark(buffer, 2, first));
  CHECK(pool.stats().peak_reserved_bytes <= gib);
}

TEST_CASE("scattered free blocks serve one large request, and live data stays where it is") {
  skip_under_sanitizer("the gaps after blocks count towards the limit");
  const Stream stream = Stream::create();
  const DevicePool pool({.max_bytes = gib, .backing = EACH_BACKING});
  std::vector<Bytes> blocks;
  for (unsigned char i = 0; i < 16; ++i)
    mark(blocks.emplace_back(64 * mib, stream, pool), i, stream);
  for (std::size_t i = 0; i < 16; i += 2) blocks[i].reset();

  Bytes large(400 * mib, stream, pool);
  mark(large, 99, stream);
  CHECK(has_mark(large, 99, stream));
  for (unsigned char i = 1; i < 16; i += 2) CHECK(has_mark(blocks[i], i, stream));
  CHECK(pool.stats().peak_reserved_bytes <= gib);
}

TEST_CASE("after a peak of 4 GiB, trim gives nearly all back and live data is intact") {
  const Stream stream = Stream::create();
  const DevicePool pool({.backing = EACH_BACKING});
  const auto values = pattern<unsigned char>(10 * mib);
  std::vector<Bytes> peak;
  for (int i = 0; i < 8; ++i) peak.emplace_back(256 * mib, stream, pool);
  const Bytes kept = to_device(values, stream, pool);
  for (int i = 0; i < 8; ++i) peak.emplace_back(256 * mib, stream, pool);
  peak.clear();
  stream.synchronize();
  CHECK(pool.stats().reserved_bytes > 4 * gib);

  pool.trim(gib);
  CHECK(pool.stats().reserved_bytes <= gib);
  CHECK(pool.stats().reserved_bytes >= 512 * mib);
  pool.trim();
  CHECK(pool.stats().reserved_bytes <= 64 * mib);
  CHECK(same_bytes(to_host(kept, stream), values));
}

TEST_CASE("trim keeps what queued work may touch, and does not wait for it") {
  const Stream stream = Stream::create();
  const DevicePool pool({.backing = EACH_BACKING});
  Hold hold(stream);
  Bytes buffer(64 * mib, stream, pool);
  mark(buffer, 1, stream);
  buffer.reset();
  pool.trim();
  CHECK(pool.stats().reserved_bytes >= 64 * mib);

  hold.release();
  stream.synchronize();
  pool.trim();
  CHECK(pool.stats().reserved_bytes == 0);
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("a pool lives until its last buffer dies, and serves its resize and clone") {
  const Stream stream = Stream::create();
  Bytes buffer(1000, stream, DevicePool({.backing = EACH_BACKING}));
  drain();
  mark(buffer, 4, stream);
  const Bytes copy = buffer.clone();
  buffer.resize(3000);
  CHECK(has_mark(copy, 4, stream));
  CHECK(buffer.policy().pool()->stats().live_bytes == 4000);
}

TEST_CASE("bare pool memory has the alignment asked for, and can be freed on another stream") {
  const Stream first = Stream::create();
  const Stream second = Stream::create();
  const DevicePool pool({.backing = EACH_BACKING});
  const auto values = pattern(1000);
  for (const std::size_t alignment : {std::size_t{1}, std::size_t{256}, 4 * kib, 4 * mib}) {
    void* const data = pool.allocate(4000, first, alignment);
    CHECK(is_aligned(data, std::max<std::size_t>(alignment, 256)));
    CHECK(pool.stats().live_bytes == 4000);
    const auto view = borrow<std::uint32_t>(data, 1000);
    copy_async(values, view, first);
    second.wait(first);
    CHECK(same_bytes(to_host(view, second), values));
    pool.deallocate(data, 4000, second);
  }
  drain();
  CHECK(pool.stats().live_bytes == 0);

  CHECK(pool.allocate(0, first) == nullptr);
  pool.deallocate(nullptr, 0, first);
  CHECK_REFUSED(std::invalid_argument, Mentions(300), pool.allocate(8, first, 300));
  CHECK_THROWS_AS(pool.allocate(SIZE_MAX, first), std::length_error);
}

TEST_CASE("bare pool memory is not reused before the stream that freed it gets there") {
  skip_under_sanitizer("destroying a stream waits for it");
  const Stream first = Stream::create();
  const DevicePool pool({.backing = EACH_BACKING});
  auto seen = PinnedBuffer<int>::zeroed(1000);
  RawStream second;
  const auto old = borrow<int>(pool.allocate(4000, first), 1000);
  fill_async(old, 1, first);
  Stream(second).wait(first);

  Hold hold(second.get());
  copy_async(old, seen, second);
  pool.deallocate(old.data(), 4000, second);
  const Event downloaded = Stream(second).record();
  second.destroy();
  const auto fresh = borrow<int>(pool.allocate(4000, first), 1000);
  fill_async(fresh, 2, first);
  pool.deallocate(fresh.data(), 4000, first);

  hold.release();
  first.synchronize();
  downloaded.synchronize();
  CHECK(std::ranges::count(seen, 1) == 1000);
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("threads that share a pool never get each other's blocks") {
  const DevicePool pool({.backing = EACH_BACKING});
  const auto churn = [&](unsigned char thread) {
    const Stream stream = Stream::create();
    std::mt19937 random(thread);
    std::vector<Bytes> live(16);
    bool intact = true;
    for (int round = 0; round < 200; ++round) {
      const std::size_t slot = random() % live.size();
      const auto value = static_cast<unsigned char>(thread * live.size() + slot);
      if (!live[slot].empty()) intact &= has_mark(live[slot], value, stream);
      live[slot] = Bytes(1 + random() % (std::size_t{256} << random() % 14), stream, pool);
      mark(live[slot], value, stream);
      if (round % 64 == thread) pool.trim();
    }
    return intact;
  };
  std::vector<std::future<bool>> threads;
  for (unsigned char i = 0; i < 4; ++i) threads.push_back(std::async(std::launch::async, churn, i));
  for (auto& thread : threads) CHECK(thread.get());
  CHECK(pool.stats().live_bytes == 0);
  CHECK(pool.stats().frees == 800);
}

}  // namespace
}  // namespace gpubuf::test

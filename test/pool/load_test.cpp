// The device pool in the shapes that servers have.
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <deque>
#include <future>
#include <gpubuf/gpubuf.hpp>
#include <optional>
#include <random>

#include "support/hold.hpp"
#include "support/messages.hpp"
#include "support/runtime.hpp"

namespace gpubuf::test {
namespace {

using namespace std::chrono_literals;
using Bytes = DeviceBuffer<unsigned char>;

// Makes a pool that maps pages under compute-sanitizer too.
DevicePool paged(std::size_t max_bytes = unlimited) {
  return DevicePool({.max_bytes = max_bytes, .backing = Backing::virtual_memory});
}

Bytes marked(std::size_t bytes, unsigned char value, const Stream& stream, const DevicePool& pool) {
  Bytes buffer(bytes, stream, pool);
  fill_async(buffer.subview(0, 1), value, stream);
  fill_async(buffer.subview(bytes - 1), value, stream);
  return buffer;
}

bool has_mark(const Bytes& buffer, unsigned char value) {
  return read_value(buffer, 0, buffer.stream()) == value &&
         read_value(buffer, buffer.size() - 1, buffer.stream()) == value;
}

std::vector<Stream> streams_of(std::size_t count) {
  std::vector<Stream> streams;
  while (streams.size() < count) streams.push_back(Stream::create());
  return streams;
}

template <std::invocable Job>
auto start(Job job) {
  return std::async(std::launch::async, std::move(job));
}

template <std::movable T>
bool is_waiting(const std::future<T>& future) {
  return future.wait_for(100ms) == std::future_status::timeout;
}

TEST_CASE(
    "a stream for each of 1,000 requests shares the temporaries' memory and the results' pages") {
  const DevicePool pool = paged();
  const bool result_first = GENERATE(false, true);
  std::vector<Bytes> results;
  for (const Stream& stream : streams_of(1000)) {
    const auto value = static_cast<unsigned char>(results.size());
    if (result_first) results.push_back(marked(kib, value, stream, pool));
    const Bytes temporary = marked(3 * mib, 0, stream, pool);
    if (!result_first) results.push_back(marked(kib, value, stream, pool));
  }
  CHECK(pool.stats().peak_reserved_bytes <= 64 * mib);
  for (std::size_t i = 0; i < results.size(); ++i)
    REQUIRE(has_mark(results[i], static_cast<unsigned char>(i)));
  pool.trim();
  CHECK(pool.stats().reserved_bytes <= 16 * mib);
}

TEST_CASE("streams that take turns share one temporary's memory") {
  enum class Order { synchronized, synchronized_unseen, chained };
  const Order order = GENERATE(Order::synchronized, Order::synchronized_unseen, Order::chained);
  const DevicePool pool = paged();
  const std::vector<Stream> streams = streams_of(32);
  std::optional<Hold> hold;
  if (order == Order::chained) hold.emplace(streams[0]);
  std::mt19937 random(1);
  for (std::size_t turn = 0; turn < 96; ++turn) {
    const Stream& stream = streams[turn % 32];
    if (order == Order::chained && turn != 0) stream.wait(streams[(turn - 1) % 32]);
    marked((64 + random() % 193) * mib, 1, stream, pool).reset();
    if (order == Order::synchronized) stream.synchronize();
    if (order == Order::synchronized_unseen) REQUIRE_CUDA(cudaStreamSynchronize(stream));
  }
  CHECK(pool.stats().peak_reserved_bytes <= 300 * mib);
  CHECK_FALSE((hold && hold->timed_out()));
}

TEST_CASE("memory passes along a chain of waits, but not what was freed after the wait") {
  const DevicePool pool = paged();
  const std::vector<Stream> streams = streams_of(3);
  const bool frees_first = GENERATE(true, false);
  auto seen = PinnedBuffer<unsigned char>::zeroed(1);
  Bytes first = marked(32 * mib, 1, streams[0], pool);
  Hold hold(streams[0]);
  const auto use_and_drop = [&] {
    copy_async(first.subview(0, 1), seen, streams[0]);
    first.reset();
  };
  if (frees_first) use_and_drop();
  streams[1].wait(streams[0]);
  streams[2].wait(streams[1]);
  if (!frees_first) use_and_drop();
  const Bytes second = marked(32 * mib, 2, streams[2], pool);
  CHECK((pool.stats().reserved_bytes < 64 * mib) == frees_first);
  hold.release();
  CHECK(has_mark(second, 2));
  streams[0].synchronize();
  CHECK(seen[0] == 1);
}

TEST_CASE("scattered idle pages serve a large block at the limit") {
  const DevicePool pool = paged(1024 * mib);
  const std::vector<Stream> streams = streams_of(2);
  std::vector<Bytes> blocks;
  for (unsigned char i = 0; i < 16; ++i) blocks.push_back(marked(64 * mib, i, streams[0], pool));
  for (std::size_t i = 0; i < 16; i += 2) blocks[i].reset();
  streams[0].synchronize();
  const std::size_t reserved = pool.stats().reserved_bytes;
  CHECK(has_mark(marked(400 * mib, 99, streams[GENERATE(0U, 1U)], pool), 99));
  CHECK(pool.stats().peak_reserved_bytes == reserved);
  for (unsigned char i = 1; i < 16; i += 2) CHECK(has_mark(blocks[i], i));
}

TEST_CASE("dropping a buffer that a held stream uses does not stall its home") {
  const DevicePool pool = paged();
  const std::vector<Stream> streams = streams_of(2);
  auto seen = PinnedBuffer<unsigned char>::zeroed(2);
  Hold hold(streams[1]);
  for (unsigned char round = 0; round < 2; ++round) {
    const Bytes chunk = marked(64 * mib, round + 1, streams[0], pool);
    copy_async(chunk.subview(0, 1), std::span(seen).subspan(round, 1), streams[1]);
  }
  CHECK(has_mark(marked(64 * mib, 3, streams[0], pool), 3));
  CHECK(pool.stats().live_bytes == 0);
  hold.release();
  streams[1].synchronize();
  CHECK((seen[0] == 1 && seen[1] == 2));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("threads that together stay under half the limit never run out") {
  const DevicePool pool = paged(gib);
  const auto work = [&](unsigned char thread) {
    const Stream stream = Stream::create();
    std::mt19937 random(thread);
    for (int round = 0; round < 150; ++round) {
      const Bytes first = marked(1 + random() % (32 * mib), thread, stream, pool);
      const Bytes second = marked(1 + random() % (32 * mib), thread, stream, pool);
      if (round % 16 == 0 && !has_mark(first, thread)) return false;
    }
    return true;
  };
  std::vector<std::future<bool>> threads;
  for (unsigned char i = 0; i < 8; ++i) threads.push_back(start([=] { return work(i); }));
  for (auto& thread : threads) CHECK(thread.get());
}

TEST_CASE("a large request is served while other threads keep the pool full of temporaries") {
  const DevicePool pool = paged(gib);
  std::atomic<bool> stops = false;
  std::vector<std::future<void>> threads;
  for (unsigned i = 0; i < 6; ++i) {
    threads.push_back(start([&, i] {
      const Stream stream = Stream::create();
      std::mt19937 random(i);
      while (!stops) {
        std::array<Bytes, 4> temporaries;
        for (Bytes& each : temporaries) each = marked((8 + random() % 8) * mib, 0, stream, pool);
        temporaries = {};
        marked(150 * mib / 4, 0, stream, pool).reset();
      }
    }));
  }
  REQUIRE(eventually([&] { return pool.stats().allocations > 500; }));
  auto large = start([&] { return has_mark(marked(600 * mib, 7, Stream::create(), pool), 7); });
  const bool in_time = large.wait_for(20s) == std::future_status::ready;
  stops = true;
  CHECK((in_time && large.get()));
  for (auto& thread : threads) thread.get();
}

TEST_CASE("waiters are served in order, and the first has a claim on what is freed") {
  const DevicePool pool = paged(96 * mib);
  const std::vector<Stream> streams = streams_of(5);
  Bytes freed_later(32 * mib, streams[2], pool);
  std::deque<Hold> holds;
  for (std::size_t i = 0; i < 2; ++i) {
    holds.emplace_back(streams[i]);
    Bytes(32 * mib, streams[i], pool).reset();
  }
  auto first = start([&] { return pool.allocate(64 * mib); });
  CHECK(is_waiting(first));
  freed_later.reset();
  auto second = start([&] { return Bytes(32 * mib, streams[2], pool); });
  CHECK(is_waiting(second));

  holds[0].release();
  void* const served = first.get();
  CHECK(second.get().size() == 32 * mib);
  pool.deallocate(served);
  CHECK_FALSE(holds[1].timed_out());
}

TEST_CASE("running out says so if the cause is fragmentation") {
  const DevicePool pool = paged(16 * mib);
  const Stream stream = Stream::create();
  std::vector<Bytes> blocks;
  for (int i = 0; i < 16; ++i) blocks.emplace_back(mib, stream, pool);
  CHECK_REFUSED(OutOfMemory, !Mentions("fragmentation"), Bytes(mib, stream, pool));
  for (std::size_t i = 0; i < 16; i += 2) blocks[i].reset();
  CHECK_REFUSED(OutOfMemory, Mentions("fragmentation", 8 * mib), Bytes(4 * mib, stream, pool));
}

TEST_CASE("hundreds of small pools leave addresses for a large one") {
  const Stream stream = Stream::create();
  std::vector<Bytes> buffers;
  for (int i = 0; i < 600; ++i) buffers.emplace_back(256, stream, paged());
  CHECK(has_mark(marked(gib, 1, stream, paged()), 1));
}

}  // namespace
}  // namespace gpubuf::test

// Buffers that grow in place.
#include <catch2/matchers/catch_matchers_string.hpp>
#include <gpubuf/growable.hpp>
#include <numeric>
#include <random>

#include "lifetime/helpers.hpp"

namespace gpubuf::test::lifetime {
namespace {

using Catch::Matchers::ContainsSubstring;
using Ints = Owner<Growable>;
using Bytes = DeviceBuffer<std::byte, Owning, Growable>;

std::size_t reserved(const DevicePool& pool) {
  drain();
  return pool.stats().reserved_bytes;
}

TEST_CASE("a growable buffer keeps its address, its views and its graphs as it grows") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  Ints x(0, stream, Growable{.max_bytes = gib, .pool = pool});
  const int* const address = x.data();
  REQUIRE(address != nullptr);
  CHECK(reserved(pool) == 0);
  std::vector<int> all(count);
  std::iota(all.begin(), all.end(), 0);
  append(x, all, stream);
  const DeviceView<int> first = x.subview(0, 1);
  const Graph graph(stream, [&] { fill_async(first, -1, stream); });

  for (int doubling = 0; doubling < 10; ++doubling) {
    append(x, x, stream);
    all.resize(2 * all.size());
    std::copy_n(all.data(), all.size() / 2, all.data() + all.size() / 2);
  }
  x.resize(x.size() + mib);
  graph.launch(stream);
  all[0] = -1;
  CHECK(x.data() == address);
  CHECK(read_value(first, 0, stream) == -1);
  CHECK(std::ranges::equal(to_host(x.subview(0, all.size()), stream), all));
  CHECK(pool.stats().live_bytes == x.size_bytes());
  CHECK(pool.stats().live_blocks == 1);
}

TEST_CASE("a growable buffer fills its pool's limit, with pages close to its size") {
  const Stream stream = Stream::create();
  const DevicePool pool({.max_bytes = 512 * mib});
  DeviceBuffer<std::byte>(300 * mib, stream, pool).reset();
  Bytes x(0, stream, Growable{.pool = pool});
  while (x.size() < 512 * mib) {
    x.resize(std::min(512 * mib, x.size() + 3 * mib + 1));
    if (x.size() > 320 * mib) REQUIRE(reserved(pool) <= x.size() + x.size() * 3 / 100);
  }
  fill_bytes_async(x.subview(x.size() - 100), std::byte{7}, stream);
  CHECK_THROWS_AS(x.resize(x.size() + 1), OutOfMemory);
  CHECK_THROWS_AS(DeviceBuffer<int>(1, stream, pool), OutOfMemory);
  CHECK(read_value(x, 512 * mib - 1, stream) == std::byte{7});
  x.reset();
  CHECK(DeviceBuffer<std::byte>(512 * mib, stream, pool).size() == 512 * mib);
}

TEST_CASE("a failed append changes nothing") {
  const Stream stream = Stream::create();
  const DevicePool pool({.max_bytes = 64 * mib});
  Ints x(count, stream, Growable{.max_bytes = 40 * mib, .pool = pool});
  fill_async(x, original, stream);
  const DeviceView<int> view = x.view();
  const std::vector<int> too_long(10 * mib);
  const std::span more = std::span(too_long).first(8 * mib);

  CHECK_THROWS_AS(append(x, too_long, stream), std::length_error);
  CHECK_THROWS_WITH(x.resize(11 * mib), ContainsSubstring("41943040"));
  CHECK_THROWS_AS(Ints(11, stream, Growable{.max_bytes = 40}), std::length_error);
  Graph(stream, [&] { CHECK_THROWS_AS(append(x, more, stream), std::invalid_argument); }).destroy();
  CHECK(after_drain([&] { return pool.stats().reserved_bytes <= 8 * mib; }));
  const DeviceBuffer<std::byte> rest(48 * mib, stream, pool);
  CHECK_THROWS_AS(append(x, more, stream), OutOfMemory);

  CHECK(x.size() == count);
  CHECK(pool.stats().live_bytes == x.size_bytes() + rest.size());
  CHECK(all_are(to_host(view, stream), original));
}

TEST_CASE("a growable buffer gives pages back once the work on them is done") {
  const Stream stream = Stream::create();
  const Stream other = Stream::create();
  const DevicePool pool;
  PinnedVector<int> seen(count);
  Ints x(8 * mib, stream, Growable{.pool = pool});
  const DeviceView<int> end = x.subview(x.size() - count);
  fill_async(end, original, stream);
  const Stream& reader = GENERATE(false, true) ? stream : other;
  Hold hold(reader);
  copy_async(end, seen, reader);
  const bool drops = GENERATE(false, true);
  drops ? x.reset() : x.resize(count);
  CHECK_THROWS_AS(fill_async(end, 0, stream), std::invalid_argument);
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  CHECK(pool.stats().reserved_bytes == 32 * mib);
  hold.release();
  CHECK(reserved(pool) <= (drops ? 0 : 8 * mib));
  CHECK(all_are(seen, original));
}

TEST_CASE("a growable buffer that grows again before its pages have gone keeps them") {
  const Stream stream = Stream::create();
  Ints x(8 * mib, stream, Growable{.pool = DevicePool()});
  Hold hold(stream);
  x.resize(0);
  x.resize(12 * mib);
  fill_async(x, marker, stream);
  hold.release();
  drain();
  CHECK(all_are(to_host(x, stream), marker));
}

TEST_CASE("what is appended after a shrink comes after the work on the old elements") {
  const Stream stream = Stream::create();
  const Stream other = Stream::create();
  const auto fresh = filled(marker, other, Pooled());
  Ints x(count, stream);
  fill_async(x, 0, other);
  other.synchronize();
  Hold hold(stream);
  fill_async(x, original, stream);
  x.resize(0);
  append(x, fresh, other);
  let_run(other);
  hold.release();
  other.synchronize();
  CHECK(all_are(to_host(x, stream), marker));
}

TEST_CASE("a graph keeps the pages of a growable buffer that has shrunk or gone") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  PinnedVector<int> seen(count);
  Ints x(8 * mib, stream, Growable{.pool = pool});
  fill_async(x.subview(x.size() - count), original, stream);
  Graph graph(stream, [&] { copy_async(x.subview(x.size() - count), seen, stream); });
  x.resize(1);
  if (GENERATE(false, true)) x.reset();
  CHECK(reserved(pool) == 32 * mib);
  graph.launch(stream);
  stream.synchronize();
  CHECK(all_are(seen, original));
  graph.destroy();
  CHECK(after_drain([&] { return pool.stats().reserved_bytes <= 8 * mib; }));
}

TEST_CASE("threads grow and shrink buffers within one limit, and none is refused") {
  const DevicePool pool({.max_bytes = 96 * mib});
  const auto work = [&](unsigned seed) {
    const Stream stream = Stream::create();
    std::mt19937 random(seed);
    Ints x(1, stream, Growable{.pool = pool});
    fill_async(x, original, stream);
    for (int i = 0; i < 60; ++i) {
      x.resize(2 + random() % (4 * mib));
      fill_async(x.subview(x.size() - 1), i, stream);
      DeviceBuffer<int>(random() % (mib / 2), stream, pool).reset();
    }
    return read_value(x, 0, stream) == original && read_value(x, x.size() - 1, stream) == 59;
  };
  std::vector<std::future<bool>> threads;
  for (const unsigned seed : {1U, 2U, 3U, 4U})
    threads.push_back(std::async(std::launch::async, work, seed));
  for (auto& thread : threads) CHECK(thread.get());
}

TEST_CASE("Growable serves as a bare policy, and names a pool that cannot map") {
  const Stream stream = Stream::create();
  const Growable policy{.pool = DevicePool()};
  void* const data = policy.allocate(mib, stream);
  REQUIRE_CUDA(cudaMemsetAsync(data, 0, mib, stream));
  policy.deallocate(data, mib, stream);
  CHECK(reserved(*policy.pool) == 0);
  CHECK_THROWS_WITH(Ints(1, stream, Growable{.pool = DevicePool({.backing = Backing::slabs})}),
                    ContainsSubstring("slabs"));

  Ints never_made;
  append(never_made, std::vector{original}, stream);
  CHECK(all_are(to_host(never_made, stream), original));
}

}  // namespace
}  // namespace gpubuf::test::lifetime

// Putting a pool to sleep.
#include <catch2/matchers/catch_matchers_string.hpp>
#include <gpubuf/graph.hpp>
#include <gpubuf/growable.hpp>
#include <optional>

#include "graph/step.hpp"
#include "lifetime/helpers.hpp"

namespace gpubuf::test::lifetime {
namespace {

using Catch::Matchers::ContainsSubstring;
using Ints = DeviceBuffer<int>;

struct Sleepy {
  Stream stream = Stream::create();
  DevicePool pool{{.backing = Backing::virtual_memory}};
};

TEST_CASE_METHOD(Sleepy, "buffers, views, bare memory and graphs all work after sleep and wake") {
  std::vector<Ints> buffers;
  for (const std::size_t size : {std::size_t{1}, count, mib, 5 * mib + 3, count, 70 * mib}) {
    fill_async(buffers.emplace_back(size, stream, pool), static_cast<int>(size), stream);
  }
  const DeviceView<int> view = buffers[1].view();
  Owner<Growable> cache(mib, stream, Growable{.pool = pool});
  fill_async(cache, marker, stream);
  const auto bare = borrow(static_cast<int*>(pool.allocate(400, stream)), 100, pool.device());
  fill_async(bare, original, stream);
  Step step(stream, pool, 4 * mib, 2);
  const auto graph = gpubuf::Graph::capture(stream, [&] { step.run(8); });
  const std::size_t live = pool.stats().live_bytes;

  for (int night = 0; night < 2; ++night) {
    pool.sleep();
    pool.sleep();
    CHECK(pool.asleep());
    CHECK(pool.stats().reserved_bytes == 0);
    CHECK(pool.stats().live_bytes == live);
    pool.wake();
    pool.wake();
    CHECK_FALSE(pool.asleep());
  }
  for (const Ints& x : buffers) CHECK(all_are(to_host(x, stream), static_cast<int>(x.size())));
  CHECK(all_are(to_host(view, stream), count));
  CHECK(all_are(to_host(bare, stream), original));
  append(cache, cache, stream);
  CHECK(all_are(to_host(cache, stream), marker));
  CHECK(step.carries(3, [&] { graph.launch(stream); }));
  pool.deallocate(bare.data(), 400, stream);
}

TEST_CASE_METHOD(Sleepy, "every byte comes back from a pool of several rows of pages, with holes") {
  std::vector<Ints> buffers;
  for (int i = 1; i <= 12; ++i) {
    const std::size_t size = (i % 3 == 0 ? 1 : 17) * mib + 1000 * static_cast<std::size_t>(i);
    fill_async(buffers.emplace_back(size, stream, pool), -i, stream);
  }
  buffers[5].reset();
  pool.sleep();
  pool.wake();
  int value = 0;
  for (const Ints& x : buffers) {
    --value;
    if (!x.empty()) CHECK(all_are(to_host(x, stream), value));
  }
}

TEST_CASE_METHOD(Sleepy, "sleep waits for work that the library does not know of") {
  const RawStream unknown;
  Ints x = filled(original, stream, Pooled(pool));
  stream.synchronize();
  Hold hold(unknown.get());
  REQUIRE_CUDA(cudaMemsetAsync(x.data(), 0x22, x.size_bytes(), unknown.get()));
  auto asleep = std::async(std::launch::async, [&] { pool.sleep(); });
  CHECK(asleep.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout);
  hold.release();
  asleep.get();
  pool.wake();
  CHECK(all_are(to_host(x, stream), marker));
}

TEST_CASE_METHOD(Sleepy, "a sleeping pool refuses every call but a drop") {
  Ints x = filled(original, stream, Pooled(pool));
  Ints dropped(8 * mib, stream, pool);
  Owner<Growable> cache(8 * mib, stream, Growable{.pool = pool});
  Ints awake = filled(marker, stream, Pooled());
  const auto graph = gpubuf::Graph::capture(stream, [&] { fill_async(x, marker, stream); });
  pool.sleep();

  const auto asleep = ContainsSubstring("asleep");
  CopyBatch batch;
  batch.add(x, awake);
  CHECK_THROWS_WITH(batch.submit(stream), asleep);
  CHECK_THROWS_WITH(fill_async(x.subview(5), 0, stream), asleep);
  CHECK_THROWS_WITH(copy_async(awake, x, Stream::create()), asleep);
  CHECK_THROWS_WITH(to_host(cache, stream), asleep);
  CHECK_THROWS_WITH(fill_async(borrow(x.data(), 1, x.device()), 0, stream), asleep);
  CHECK_THROWS_WITH(copy_async(borrow(x.data(), count, x.device()), awake, stream), asleep);
  CHECK_THROWS_WITH(x.use_on(stream), asleep);
  CHECK_THROWS_WITH(x.clone(), asleep);
  CHECK_THROWS_WITH(x.resize(1), asleep);
  CHECK_THROWS_WITH(cache.resize(1), asleep);
  CHECK_THROWS_WITH(graph.launch(stream), asleep);
  dropped.reset();
  cache.reset();
  CHECK_THROWS_WITH(Ints(8 * mib, stream, pool), asleep);
  CHECK_THROWS_WITH(Owner<Growable>(1, stream, Growable{.pool = pool}), asleep);
  CHECK(all_are(to_host(awake, stream), marker));

  drain();
  pool.wake();
  CHECK(pool.stats().reserved_bytes <= 8 * mib);
  CHECK(all_are(to_host(x, stream), original));
}

TEST_CASE_METHOD(Sleepy, "sleep keeps the state that only a graph still holds") {
  PinnedVector<int> seen(count);
  Ints state = filled(original, stream, Pooled(pool));
  const Graph graph(stream, [&] { copy_async(state, seen, stream); });
  state.reset();
  pool.sleep();
  pool.wake();
  graph.launch(stream);
  stream.synchronize();
  CHECK(all_are(seen, original));
}

TEST_CASE_METHOD(Sleepy, "a pool that discards its contents keeps its addresses") {
  Ints x(mib, stream, pool);
  pool.sleep({.keep_contents = false});
  pool.wake();
  fill_async(x, marker, stream);
  CHECK(all_are(to_host(x, stream), marker));
}

TEST_CASE_METHOD(Sleepy, "other threads may drop buffers while a pool falls asleep and wakes") {
  const Ints kept = filled(original, stream, Pooled(pool));
  std::vector<Owner<Growable>> caches;
  std::vector<Ints> buffers;
  for (int i = 0; i < 30; ++i) {
    caches.emplace_back(count, stream, Growable{.max_bytes = 4 * mib, .pool = pool});
    buffers.emplace_back(mib / 2, stream, pool);
  }
  auto dropper = std::async(std::launch::async, [&] {
    for (; !buffers.empty(); buffers.pop_back(), caches.pop_back()) {
      pool.trim();
      std::this_thread::sleep_for(std::chrono::milliseconds(3));
    }
  });
  do {
    pool.sleep();
    pool.wake();
  } while (dropper.wait_for(std::chrono::seconds(0)) != std::future_status::ready);
  dropper.get();
  CHECK(all_are(to_host(kept, stream), original));
}

TEST_CASE("a pool may end in its sleep, and a pool of slabs says why it cannot sleep") {
  std::optional<Sleepy> sleepy(std::in_place);
  Ints x(mib, sleepy->stream, sleepy->pool);
  sleepy->pool.sleep();
  sleepy.reset();
  x.reset();
  drain();
  const DevicePool slabs({.backing = Backing::slabs});
  CHECK_THROWS_WITH(slabs.sleep(), ContainsSubstring("slabs"));
  CHECK_FALSE(slabs.asleep());
}

}  // namespace
}  // namespace gpubuf::test::lifetime

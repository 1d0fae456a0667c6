// Resizing a pooled buffer without a copy.
#include <random>

#include "lifetime/helpers.hpp"

namespace gpubuf::test::lifetime {
namespace {

using Ints = DeviceBuffer<int>;

DevicePool mapped_pool(std::size_t max_bytes = unlimited) {
  return DevicePool({.max_bytes = max_bytes, .backing = Backing::virtual_memory});
}

TEST_CASE("a pooled buffer shrinks in place, and grows again into the room") {
  const Stream stream = Stream::create();
  const DevicePool pool = mapped_pool();
  const std::size_t size = GENERATE(count, 4 * mib);
  Ints x(size, stream, pool);
  fill_async(x, original, stream);
  const int* const address = x.data();
  const DeviceView<int> view = x.view();
  x.resize(size / 2);
  CHECK(x.data() == address);
  CHECK_THROWS_AS(fill_async(view, 0, stream), std::invalid_argument);
  CHECK(pool.stats().live_bytes == x.size_bytes());
  x.resize(size);
  CHECK(x.data() == address);
  CHECK(all_are(to_host(x.subview(0, size / 2), stream), original));
  CHECK(pool.stats().peak_live_bytes == x.size_bytes());
}

TEST_CASE("what a shrinking buffer gives up is reused only after the other streams' work") {
  const Stream stream = Stream::create();
  const Stream other = Stream::create();
  const DevicePool pool = mapped_pool();
  PinnedVector<int> seen(count);
  Ints x = filled(original, stream, Pooled(pool));
  Hold hold(other);
  copy_async(x, seen, other);
  x.resize(1);
  Ints next(count / 2, stream, pool);
  CHECK(next.data() < x.data() + count);
  fill_async(next, marker, stream);
  let_run(stream);
  hold.release();
  other.synchronize();
  CHECK(all_are(seen, original));
}

TEST_CASE("a buffer that a graph uses is copied, and the graph keeps the old memory") {
  const Stream stream = Stream::create();
  const DevicePool pool = mapped_pool();
  PinnedVector<int> seen(count);
  Ints x = filled(original, stream, Pooled(pool));
  const Graph graph(stream, [&] { copy_async(x, seen, stream); });
  x.resize(1);
  x.shrink_to_fit();
  const Ints next = filled(marker, stream, Pooled(pool));
  graph.launch(stream);
  stream.synchronize();
  CHECK(all_are(seen, original));
}

TEST_CASE("a large buffer grows to nine tenths of the limit, also among neighbours") {
  const Stream stream = Stream::create();
  constexpr std::size_t limit = 256 * mib;
  const DevicePool pool = mapped_pool(limit);
  const bool has_neighbours = GENERATE(false, true);
  std::vector<Ints> neighbours;
  std::vector<std::size_t> marks;
  Ints x(mib / 4 + 100, stream, pool);
  std::mt19937 random(3);
  while (x.size_bytes() < limit / 10 * 9) {
    marks.push_back(x.size() - 1);
    fill_async(x.subview(marks.back()), static_cast<int>(marks.size()), stream);
    if (has_neighbours && marks.size() % 10 == 0) {
      fill_async(neighbours.emplace_back(mib / 4, stream, pool), marker, stream);
    }
    x.resize(std::min(x.size() + 1 + random() % (2 * mib), limit / 40 * 9 + 100));
  }
  CHECK_THROWS_AS(x.resize(limit / 4 + 1), OutOfMemory);
  for (std::size_t i = 0; i < marks.size(); ++i) {
    REQUIRE(read_value(x, marks[i], stream) == static_cast<int>(i + 1));
  }
  for (const Ints& neighbour : neighbours) CHECK(all_are(to_host(neighbour, stream), marker));
  x.reset();
  neighbours.clear();
  stream.synchronize();
  drain();
  pool.trim();
  CHECK(pool.stats().reserved_bytes == 0);
}

TEST_CASE("a buffer that keeps growing has at most an eighth more than it needs, in few pages") {
  const Stream stream = Stream::create();
  const DevicePool pool = mapped_pool();
  Ints x(4 * mib, stream, pool);
  std::size_t growths = 0;
  while (x.size_bytes() < 256 * mib) {
    const std::size_t before = pool.stats().reserved_bytes;
    x.resize(x.size() + mib / 4);
    growths += pool.stats().reserved_bytes != before;
    REQUIRE(pool.stats().reserved_bytes <= x.size_bytes() + x.size_bytes() / 8);
  }
  CHECK(growths < 32);
}

TEST_CASE("a growing buffer stays where it is under a bound on idle memory") {
  const Stream stream = Stream::create();
  const DevicePool pool({.max_idle_bytes = 16 * mib, .backing = Backing::virtual_memory});
  Ints x(128 * mib, stream, pool);
  const int* const address = x.data();
  for (int step = 0; step < 100; ++step) {
    x.resize(x.size() + mib / 4);
    stream.synchronize();
    drain();
    REQUIRE(x.data() == address);
  }
}

TEST_CASE("pages move under work that is still queued, and the edges come along") {
  const Stream stream = Stream::create();
  const DevicePool pool = mapped_pool(64 * mib);
  Ints(10 * mib, stream, pool).reset();
  const Ints below(mib / 4 + 300, stream, pool);
  Ints x(8 * mib, stream, pool);
  const Ints above(mib, stream, pool);
  const int* const address = x.data();
  Hold hold(stream);
  fill_async(x, original, stream);
  x.resize(10 * mib);
  CHECK(x.data() != address);
  CHECK_FALSE(hold.timed_out());
  hold.release();
  CHECK(all_are(to_host(x.subview(0, 8 * mib), stream), original));
  CHECK(pool.stats().live_blocks == 3);
}

TEST_CASE("with no page to be had, a buffer is copied into a hole") {
  const Stream stream = Stream::create();
  const Stream other = Stream::create();
  const DevicePool pool({.max_bytes = 8 * mib, .initial_bytes = 8 * mib});
  const auto block = [&](std::size_t half_mibs, const Stream& on) {
    return Ints(half_mibs * mib / 8, on, pool);
  };
  const Ints first = block(5, stream);
  Ints hole = block(5, other);
  const Ints between = block(3, Stream::create());
  Ints x = block(3, Stream::create());
  fill_async(x, original, x.stream());
  hole.reset();
  x.resize(mib / 2);
  CHECK(all_are(to_host(x.subview(0, 3 * mib / 8), x.stream()), original));
}

TEST_CASE("a policy of the user's can resize in place, and is copied where it declines") {
  struct Roomy {
    static void* allocate(std::size_t bytes, const Stream& stream) {
      return MallocAsync().allocate(std::max(bytes, mib), stream);
    }
    void deallocate(void* data, std::size_t bytes, const Stream& stream) const noexcept {
      *freed = bytes;
      MallocAsync().deallocate(data, bytes, stream);
    }
    static bool try_resize(void*, std::size_t, std::size_t new_bytes, const Stream&) {
      return new_bytes <= mib;
    }
    std::size_t* freed;
  };
  const Stream stream = Stream::create();
  const Stream other = Stream::create();
  std::size_t freed = 0;
  Owner<Roomy> x = filled(marker, stream, Roomy{&freed});
  const DeviceView<int> view = x.view();
  Hold hold(other);
  fill_async(x, original, other);
  x.resize(2 * count);
  CHECK(x.data() == view.data());
  CHECK_THROWS_AS(fill_async(view, 0, stream), std::invalid_argument);
  x.resize(mib);
  let_run(stream);
  hold.release();
  CHECK(freed == 2 * count * sizeof(int));
  CHECK(all_are(to_host(x.subview(0, count), stream), original));
}

TEST_CASE("a policy that derives from Pooled sees every byte of a resize") {
  struct Counting : Pooled {
    [[nodiscard]] void* allocate(std::size_t bytes, const Stream& stream) const {
      *live += bytes;
      return Pooled::allocate(bytes, stream);
    }
    void deallocate(void* data, std::size_t bytes, const Stream& stream) const noexcept {
      *live -= bytes;
      Pooled::deallocate(data, bytes, stream);
    }
    std::size_t* live;
  };
  std::size_t live = 0;
  DeviceBuffer<std::byte, Owning, Counting> x(4 * mib, Stream::create(), {mapped_pool(), &live});
  x.resize(mib);
  x.shrink_to_fit();
  CHECK(live == mib);
  x.reset();
  CHECK(live == 0);
}

TEST_CASE("bare memory is resized in place on its own stream, or not at all") {
  const Stream stream = Stream::create();
  const Pooled policy = mapped_pool();
  void* const data = policy.allocate(4 * mib, stream);
  CHECK_FALSE(policy.try_resize(data, 4 * mib, mib, Stream::create()));
  CHECK(policy.try_resize(data, 4 * mib, mib, stream));
  CHECK(policy.try_resize(data, mib, 6 * mib, stream));
  CHECK(policy.pool()->stats().live_bytes == 6 * mib);
  policy.deallocate(data, 6 * mib, stream);
  CHECK_THROWS_AS(policy.try_resize(data, 6 * mib, mib, stream), std::invalid_argument);
}

}  // namespace
}  // namespace gpubuf::test::lifetime

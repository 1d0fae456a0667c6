// Captures as whole programs make them: long, wide, and again at every step.
#include <gpubuf/graph.hpp>
#include <gpubuf/growable.hpp>
#include <random>

#include <numeric>
#include "lifetime/helpers.hpp"
#include "support/messages.hpp"

namespace gpubuf::test::lifetime {
namespace {

bool counts_up(const HostVector<int>& values) {
  std::vector<int> expected(values.size());
  std::iota(expected.begin(), expected.end(), 0);
  return values == expected;
}

using Ints = DeviceBuffer<int>;
using GrowingInts = DeviceBuffer<int, Owning, Growable>;

/// Uploads each layer on one stream, and takes its last word on another.
struct Layers {
  explicit Layers(const std::vector<std::size_t>& sizes) : seen(sizes.size(), work) {
    for (const std::size_t size : sizes)
      weights.emplace_back(size / sizeof(int), static_cast<int>(weights.size()));
  }

  void run(const DevicePool& pool, const Stream& up) {
    up.wait(work);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const Ints layer = to_device_async(weights[i], up, pool);
      work.wait(up);
      copy_async(layer.subview(layer.size() - 1), seen.subview(i, 1), work);
    }
  }

  [[nodiscard]] bool are_right() const { return counts_up(to_host(seen, work)); }

  const Stream work = Stream::create();
  std::vector<PinnedVector<int>> weights;
  Ints seen;
};

TEST_CASE("layers that stream through a graph take the room that they do eagerly", "[graph]") {
  const bool is_at_limit = GENERATE(false, true);
  const DevicePool pool({.max_bytes = is_at_limit ? 8 * mib : unlimited,
                         .backing = GENERATE(Backing::automatic, Backing::slabs)});
  const Stream owned = Stream::create();
  const RawStream raw;
  const Stream up = GENERATE(false, true) ? owned : Stream(raw.get());
  Layers layers(std::vector(16, 4 * mib));
  const auto graph = gpubuf::Graph::capture(layers.work, [&] { layers.run(pool, up); });
  CHECK(pool.stats().peak_reserved_bytes == (is_at_limit ? 8 : 12) * mib);
  for (int launch = 0; launch < 2; ++launch) {
    fill_async(layers.seen, -1, layers.work);
    graph.launch(layers.work);
    CHECK(layers.are_right());
  }
}

TEST_CASE("layers of any size stream through a limit of two, and the host does not wait") {
  std::mt19937 random(1);
  std::vector<std::size_t> sizes(24);
  for (std::size_t& size : sizes) size = 700 * kib + random() % 3397 * kib;
  const DevicePool pool({.max_bytes = 8 * mib});
  const Stream up = Stream::create();
  Layers layers(sizes);
  if (GENERATE(false, true)) {
    gpubuf::Graph::capture(layers.work, [&] { layers.run(pool, up); }).launch(layers.work);
  } else {
    const Hold hold(layers.work);
    layers.run(pool, up);
    CHECK_FALSE(hold.timed_out());
  }
  CHECK(layers.are_right());
}

TEST_CASE("a capture at every step takes the memory of the graphs before it", "[graph]") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  Ints result(1, stream);
  std::unique_ptr<Graph> last;
  for (int step = 0; step < 100; ++step) {
    last = std::make_unique<Graph>(stream, [&] {
      void* const scratch = pool.allocate(8 * mib, stream);
      check_cuda(cudaMemsetAsync(scratch, step, sizeof(int), stream));
      check_cuda(cudaMemcpyAsync(result.data(), scratch, sizeof(int), cudaMemcpyDefault, stream));
      pool.deallocate(scratch, stream);
    });
    last->launch(stream);
    REQUIRE(to_host(result, stream)[0] == step * 0x01010101);
    if (step == 1) REQUIRE(eventually([&] { return pool.stats().graph_bytes == 8 * mib; }));
  }
  CHECK(pool.stats().peak_reserved_bytes <= 5 * (8 * mib));
}

TEST_CASE("bare memory of growing sizes takes the room of the largest in a plain capture") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  const Graph graph(stream, [&] {
    for (std::size_t size = mib; size <= 32 * mib; size += mib)
      pool.deallocate(pool.allocate(size, stream), stream);
  });
  CHECK(pool.stats().graph_bytes == 32 * mib);
}

TEST_CASE("parallel chains of temporaries take no more room for being long", "[graph]") {
  constexpr std::size_t chains = 16;
  const Stream origin = Stream::create();
  std::vector<Stream> streams(chains);
  std::ranges::generate(streams, [] { return Stream::create(); });
  Ints results(chains, origin);
  const auto run = [&](const DevicePool& pool, int length) {
    std::mt19937 random(1);
    std::vector<Ints> last(chains);
    for (std::size_t i = 0; i < chains; ++i) {
      streams[i].wait(origin);
      last[i] = Ints::filled(1, static_cast<int>(i), streams[i], pool);
    }
    for (int link = 0; link < length; ++link) {
      for (std::size_t i = 0; i < chains; ++i) {
        Ints next((256 + random() % 1793) * kib / sizeof(int), streams[i], pool);
        copy_async(last[i].subview(0, 1), next.subview(0, 1), streams[i]);
        last[i] = std::move(next);
      }
    }
    for (std::size_t i = 0; i < chains; ++i) {
      copy_async(last[i].subview(0, 1), results.subview(i, 1), streams[i]);
      origin.wait(streams[i]);
    }
  };
  const DevicePool pool;
  const int length = GENERATE(50, 500);
  const auto graph = gpubuf::Graph::capture(origin, [&] { run(pool, length); });
  // Two blocks are live in each, and a hole below the first can be just too small for the second.
  CHECK(pool.stats().peak_reserved_bytes <= chains * 3 * (2 * mib) + 2 * mib);
  fill_async(results, -1, origin);
  graph.launch(origin);
  CHECK(counts_up(to_host(results, origin)));
}

TEST_CASE("a graph that keeps a MallocAsync buffer can be launched again", "[graph]") {
  const Stream stream = Stream::create();
  Ints input(count, stream);
  Owner<MallocAsync> output;
  const auto graph = gpubuf::Graph::capture(stream, [&] {
    output = Owner<MallocAsync>(count, stream);
    copy_async(input, output, stream);
  });
  for (int value = 1; value <= 3; ++value) {
    fill_async(input, value, stream);
    graph.launch(stream);
    CHECK(all_are(to_host(output, stream), value));
  }
}

TEST_CASE("a growable buffer keeps the pages that its oldest graph may use, and no more") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  GrowingInts x(0, stream, Growable{.pool = pool});
  std::vector<gpubuf::Graph> graphs;
  for (const std::size_t size : {32 * mib, 24 * mib, 16 * mib}) {
    x.resize(size / sizeof(int));
    graphs.push_back(
        gpubuf::Graph::capture(stream, [&] { fill_async(x.subview(x.size() - 1), 1, stream); }));
  }
  x.resize(1);
  for (const std::size_t size : {32 * mib, 24 * mib, 16 * mib}) {
    CHECK(eventually([&] { return drain(), pool.stats().reserved_bytes == size; }));
    graphs.front().launch(stream);
    graphs.erase(graphs.begin());
  }
  CHECK(eventually([&] { return drain(), pool.stats().reserved_bytes == 8 * mib; }));
}

TEST_CASE("thousands of growable buffers can be made, and each can grow") {
  const Stream stream = Stream::create();
  std::vector<GrowingInts> all;
  while (all.size() < 3000) all.emplace_back(0, stream);
  const int* const address = all.back().data();
  all.back().resize(64 * mib / sizeof(int));
  CHECK(all.back().data() == address);
}

}  // namespace
}  // namespace gpubuf::test::lifetime

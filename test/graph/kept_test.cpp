// Buffers that are made in a capture and outlive it.
#include <deque>
#include <gpubuf/graph.hpp>

#include "lifetime/helpers.hpp"

namespace gpubuf::test::lifetime {
namespace {

enum class Way { graph, own_launch, attached, plain };

/// A graph that is captured and launched in one of the ways that a program can.
class AnyGraph {
public:
  template <std::invocable Body>
  AnyGraph(Way way, const Stream& stream, const GraphMemory& memory, Body body) : way_(way) {
    if (way == Way::graph || way == Way::own_launch) {
      ours_ = gpubuf::Graph::capture(stream, memory, body);
      return;
    }
    plain_.emplace(stream, [&] {
      if (way == Way::attached) memory.attach(stream);
      body();
    });
  }
  void launch(const Stream& stream) const {
    if (plain_) return plain_->launch(stream);
    way_ == Way::graph ? ours_.launch(stream) : check_cuda(cudaGraphLaunch(ours_.get(), stream));
  }

private:
  Way way_;
  gpubuf::Graph ours_;
  std::optional<test::Graph> plain_;
};

#define EACH_WAY GENERATE(Way::graph, Way::own_launch, Way::attached, Way::plain)
#define EACH_SIZE GENERATE(std::size_t{4}, mib / 8, 3 * mib / 4 + 1)
#define EACH_BACKING GENERATE(Backing::virtual_memory, Backing::slabs)

TEST_CASE("a kept buffer holds its state from one launch to the next", "[graph]") {
  const Way way = EACH_WAY;
  const std::size_t size = EACH_SIZE;
  const Stream stream = Stream::create();
  const DevicePool pool({.backing = EACH_BACKING});
  CAPTURE(way, size, pool.backing());
  DeviceBuffer<int> seen(size, stream);
  DeviceBuffer<int> state;
  const AnyGraph graph(way, stream, GraphMemory(), [&] {
    DeviceBuffer<int>::filled(size, marker, stream, pool).reset();
    state = DeviceBuffer<int>(size, stream, pool);
    copy_async(state, seen, stream);
    DeviceBuffer<int>::filled(size, marker, stream, pool).reset();
  });
  for (int value = 0; value < 3; ++value) {
    fill_async(state, value, stream);
    graph.launch(stream);
    CHECK(all_are(to_host(seen, stream), value));
    CHECK(all_are(to_host(state, stream), value));
  }
}

TEST_CASE("a launch leaves the outputs of other graphs on its memory alone", "[graph]") {
  const Way way = EACH_WAY;
  const std::size_t size = EACH_SIZE;
  const Stream stream = Stream::create();
  const DevicePool pool({.backing = EACH_BACKING});
  CAPTURE(way, size, pool.backing());
  const GraphMemory memory;
  std::array<DeviceBuffer<int>, 3> outputs;
  std::deque<AnyGraph> graphs;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    graphs.emplace_back(way, stream, memory, [&] {
      const auto first = DeviceBuffer<int>::filled((3 - i) * size, marker, stream, pool);
      const auto second = DeviceBuffer<int>::filled(size, static_cast<int>(i), stream, pool);
      outputs[i] = DeviceBuffer<int>(size, stream, pool);
      copy_async(second, outputs[i], stream);
      DeviceBuffer<int>::filled(4 * size, marker, stream, pool).reset();
    });
  }
  for (const std::size_t i : {2U, 1U, 0U, 1U}) graphs[i].launch(stream);
  SECTION("while the graphs live") {}
  SECTION("after them") {
    graphs.clear();
    stream.synchronize();
    drain();
    pool.trim();
    DeviceBuffer<int>::filled(8 * size, marker, stream, pool).reset();
  }
  SECTION("through a sleep") {
    if (pool.backing() == Backing::virtual_memory) pool.sleep(), pool.wake();
    graphs[0].launch(stream);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i)
    CHECK(all_are(to_host(outputs[i], stream), static_cast<int>(i)));

  graphs.clear();
  outputs = {};
  CHECK(after_drain([&] { return pool.trim(), pool.stats().reserved_bytes == 0; }));
}

TEST_CASE("graphs that each keep an output still share their temporaries", "[graph]") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  const GraphMemory memory;
  std::vector<DeviceBuffer<char>> outputs;
  std::vector<gpubuf::Graph> graphs;
  for (int i = 0; i < 8; ++i) {
    graphs.push_back(gpubuf::Graph::capture(stream, memory, [&] {
      DeviceBuffer<char>(64 * mib, stream, pool).reset();
      outputs.emplace_back(2 * mib, stream, pool);
    }));
  }
  CHECK(pool.stats().reserved_bytes <= (64 + 8 * 2 + 4) * mib);
}

TEST_CASE("a capture at the limit waits for the memory of a graph that was just dropped") {
  const Stream stream = Stream::create();
  const DevicePool pool({.max_bytes = 64 * mib});
  for (int round = 0; round < 50; ++round) {
    const auto graph = gpubuf::Graph::capture(stream, [&] {
      DeviceBuffer<char> x(40 * mib, stream, pool);
      fill_async(x.subview(0, 1), 'x', stream);
    });
    graph.launch(stream);
    stream.synchronize();
  }
  CHECK(pool.stats().allocations == 50);
}

}  // namespace
}  // namespace gpubuf::test::lifetime

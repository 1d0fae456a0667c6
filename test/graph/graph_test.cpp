// Graph and GraphMemory.
#include <catch2/matchers/catch_matchers_string.hpp>
#include <gpubuf/graph.hpp>
#include <optional>

#include "graph/step.hpp"
#include "lifetime/helpers.hpp"
#include "support/messages.hpp"

namespace gpubuf::test::lifetime {
namespace {

using Catch::Matchers::ContainsSubstring;
using Bytes = DeviceBuffer<std::byte>;
using gpubuf::Graph;
using PlainGraph = test::Graph;

bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check_cuda(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

bool becomes_empty(const DevicePool& pool) {
  return after_drain([&] {
    pool.trim();
    return pool.stats().reserved_bytes == 0 && pool.stats().live_blocks == 0 &&
           pool.stats().graph_bytes == 0;
  });
}

TEST_CASE("graphs on one memory take the room of the largest, in whichever order") {
  const Stream stream = Stream::create();
  const Stream side = Stream::create();
  const bool forks = GENERATE(false, true);
  const auto sizes = GENERATE(std::vector<std::size_t>{1, 2, 3, 4, 5, 6, 7, 8},
                              std::vector<std::size_t>{8, 7, 6, 5, 4, 3, 2, 1},
                              std::vector<std::size_t>{3, 7, 1, 8, 2, 6, 4, 5});
  const DevicePool pool;
  Step step(stream, pool, 64 * mib, 6);
  const auto reserved_by = [&](const std::vector<std::size_t>& some) {
    const GraphMemory memory;
    std::vector<Graph> graphs;
    graphs.reserve(some.size());
    for (const std::size_t size : some) {
      graphs.push_back(
          Graph::capture(stream, memory, [&] { step.run(size, forks ? &side : nullptr); }));
    }
    int value = 0;
    for (const Graph& graph : graphs) CHECK(step.carries(++value, [&] { graph.launch(stream); }));
    CHECK(pool.stats().live_bytes == 0);
    CHECK(pool.stats().graph_bytes > pool.stats().reserved_bytes - 2 * mib);
    return pool.stats().reserved_bytes;
  };
  const std::size_t together = reserved_by(sizes);
  REQUIRE(becomes_empty(pool));
  CHECK(together <= reserved_by({8}) + 4 * mib);
}

TEST_CASE("a capture uses the pages that the same work has just left idle") {
  const Stream stream = Stream::create();
  const bool is_at_limit = GENERATE(false, true);
  const DevicePool pool({.max_bytes = is_at_limit ? 64 * mib : unlimited});
  const auto work = [&] {
    Bytes x(64 * mib, stream, pool);
    fill_bytes_async(x.subview(0, 100), 0, stream);
  };
  Hold hold(stream);
  work();
  auto releaser = std::async(std::launch::async, [&] {
    if (is_at_limit) std::this_thread::sleep_for(std::chrono::milliseconds(30));
    hold.release();
  });
  if (!is_at_limit) stream.synchronize();
  Graph::capture(stream, work).launch(stream);
  CHECK(pool.stats().peak_reserved_bytes == 64 * mib);
}

TEST_CASE("a graph reuses memory in a pool of slabs, and for small blocks") {
  const Stream stream = Stream::create();
  const DevicePool pool({.backing = GENERATE(Backing::slabs, Backing::automatic)});
  const std::size_t largest = GENERATE(64 * kib, 4 * mib);
  Step step(stream, pool, largest);
  std::optional<Graph> graph = Graph::capture(stream, [&] { step.run(8); });
  CHECK(pool.stats().graph_bytes <= 6 * largest);
  CHECK(step.carries(5, [&] { graph->launch(stream); }));
  graph.reset();
  CHECK(becomes_empty(pool));
}

TEST_CASE("a capture reuses a block only after all its uses, however the streams were joined") {
  const Stream stream = Stream::create();
  const Stream side = Stream::create();
  const bool announces = GENERATE(false, true);
  const DevicePool pool;
  cudaEvent_t join = nullptr;
  REQUIRE_CUDA(cudaEventCreateWithFlags(&join, cudaEventDisableTiming));
  const Graph graph = Graph::capture(stream, [&] {
    side.wait(stream);
    Bytes x(mib, stream, pool);
    const std::byte* const address = x.data();
    if (announces) x.use_on(side);
    announces ? check_cuda(cudaMemsetAsync(x.data(), 1, 64, side)) : fill_bytes_async(x, 0, side);
    x.reset();
    const Bytes beside(mib, stream, pool);
    CHECK(beside.data() != address);
    CHECK(Bytes(mib, side, pool).data() == address);
    check_cuda(cudaEventRecord(join, side));
    check_cuda(cudaStreamWaitEvent(stream, join));
    CHECK(Bytes(mib, stream, pool).data() == address);
  });
  REQUIRE_CUDA(cudaEventDestroy(join));
}

TEST_CASE("a plain capture reuses bare memory, and no buffer's") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  std::optional<PlainGraph> graph;
  graph.emplace(stream, [&] {
    void* first = nullptr;
    for (int i = 0; i < 100; ++i) {
      void* const data = pool.allocate(16 * mib, stream);
      check_cuda(cudaMemsetAsync(data, i, 64, stream));
      pool.deallocate(data, 16 * mib, stream);
      if (i == 0) first = data;
    }
    CHECK(pool.stats().reserved_bytes == 16 * mib);
    const void* const buffer = Bytes(16 * mib, stream, pool).data();
    CHECK(buffer != first);
    CHECK(Bytes(16 * mib, stream, pool).data() != buffer);
  });
  CHECK(pool.stats().graph_bytes == 48 * mib);
  graph->launch(stream);
  graph.reset();
  stream.synchronize();
  CHECK(becomes_empty(pool));
}

TEST_CASE("attach shares memory with a capture that the user began") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  const GraphMemory memory;
  Step step(stream, pool, 8 * mib, 3);
  CHECK_THROWS_WITH(memory.attach(stream), ContainsSubstring("not capturing"));
  const Graph first = Graph::capture(stream, memory, [&] { step.run(8); });
  const std::size_t reserved = pool.stats().reserved_bytes;
  const PlainGraph second(stream, [&] {
    memory.attach(stream);
    memory.attach(stream);
    CHECK_THROWS_WITH(GraphMemory().attach(stream), ContainsSubstring("another GraphMemory"));
    step.run(8);
  });
  CHECK(pool.stats().reserved_bytes == reserved);
  CHECK(step.carries(3, [&] { second.launch(stream); }));
  CHECK(step.carries(4, [&] { first.launch(stream); }));
}

TEST_CASE("a kept buffer is no later capture's temporary until it is dropped") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  const GraphMemory memory;
  DeviceBuffer<int> kept;
  Graph first = Graph::capture(stream, memory, [&] {
    kept = DeviceBuffer<int>(mib, stream, pool);
    fill_async(kept, marker, stream);
  });
  const void* temporary = nullptr;
  const auto capture = [&] {
    return Graph::capture(stream, memory,
                          [&] { temporary = DeviceBuffer<int>(mib, stream, pool).data(); });
  };
  Graph second = capture();
  const void* const address = kept.data();
  CHECK(temporary != address);
  first.launch(stream);
  CHECK(all_are(to_host(kept, stream), marker));

  SECTION("it outlives the graphs") {
    first = second = Graph();
    drain();
    CHECK(all_are(to_host(kept, stream), marker));
    kept.reset();
    CHECK(becomes_empty(pool));
  }
  SECTION("its space comes back once its graph and its other uses are over") {
    first = Graph();
    const Stream other = Stream::create();
    Hold hold(other);
    fill_async(kept, original, other);
    kept.reset();
    const std::size_t reserved = pool.stats().reserved_bytes;
    const auto capture_both = [&] {
      return Graph::capture(stream, memory, [&] {
        const DeviceBuffer<int> one(mib, stream, pool), two(mib, stream, pool);
      });
    };
    const bool is_over = GENERATE(false, true);
    if (is_over) hold.release();
    REQUIRE((!is_over ||
             after_drain([&] { return pool.trim(), pool.stats().reserved_bytes < reserved; })));
    const Graph third = capture_both();
    CHECK((pool.stats().reserved_bytes <= reserved) == is_over);
  }
}

TEST_CASE("two captures that take turns on one memory keep their own order") {
  const Stream stream = Stream::create();
  const Stream side = Stream::create();
  const Stream other = Stream::create();
  const DevicePool pool;
  const GraphMemory memory;
  const Graph outer = Graph::capture(stream, memory, [&] {
    side.wait(stream);
    Bytes x(mib, side, pool);
    fill_bytes_async(x, 0, side);
    const void* const address = x.data();
    x.reset();
    const Graph inner = on_new_thread(
        [&] { return Graph::capture(other, memory, [&] { Bytes(mib, other, pool).reset(); }); });
    CHECK(Bytes(mib, stream, pool).data() != address);
    stream.wait(side);
  });
}

TEST_CASE("launches on one memory take turns, on whichever streams") {
  const Stream stream = Stream::create();
  const Stream held = Stream::create();
  const Stream other = Stream::create();
  const GraphMemory memory;
  DeviceBuffer<int> x(count, stream);
  const Graph first = Graph::capture(stream, memory, [&] { fill_async(x, original, stream); });
  const Graph second = Graph::capture(stream, memory, [&] { fill_async(x, marker, stream); });
  Hold hold(held);
  first.launch(held);
  second.launch(other);
  let_run(other);
  CHECK_FALSE(other.record().ready());
  hold.release();
  CHECK(all_are(to_host(x, other), marker));
}

TEST_CASE("a launch waits for what its buffers' homes had queued before the capture") {
  const Stream stream = Stream::create();
  const Stream side = Stream::create();
  const Stream other = Stream::create();
  const Stream& home = GENERATE(false, true) ? stream : side;
  PinnedVector<int> seen(count);
  DeviceBuffer<int> x = filled(marker, home, Pooled());
  home.synchronize();
  Hold hold(home);
  fill_async(x, original, home);
  const Graph graph = Graph::capture(stream, [&] {
    side.wait(stream);
    copy_async(x, seen, home);
    stream.wait(side);
  });
  graph.launch(other);
  let_run(other);
  hold.release();
  other.synchronize();
  CHECK(all_are(seen, original));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("a graph and its buffers may be dropped while it runs, and clone comes after it") {
  const Stream stream = Stream::create();
  const Stream held = Stream::create();
  const DevicePool pool;
  DeviceBuffer<int> x = filled(original, stream, Pooled(pool));
  DeviceBuffer<int> y = filled(marker, stream, Pooled(pool));
  Graph graph = Graph::capture(stream, [&] { copy_async(x.clone(), y, stream); });
  Hold hold(held);
  graph.launch(held);
  graph = Graph();
  x.reset();
  const DeviceBuffer<int> next = filled(marker, stream, Pooled(pool));
  const DeviceBuffer<int> copy = y.clone();
  let_run(stream);
  hold.release();
  CHECK(all_are(to_host(copy, stream), original));
}

TEST_CASE("a graph can be cloned and instantiated again") {
  const Stream stream = Stream::create();
  Step step(stream, DevicePool(), 4 * mib, 2);
  Graph graph = Graph::capture(stream, [&] { step.run(8); });
  cudaGraph_t clone = nullptr;
  cudaGraphExec_t again = nullptr;
  REQUIRE_CUDA(cudaGraphClone(&clone, graph.graph()));
  REQUIRE_CUDA(cudaGraphInstantiateWithFlags(&again, clone, 0));
  CHECK(step.carries(1, [&] { check_cuda(cudaGraphLaunch(graph.get(), stream)); }));
  graph = Graph();
  drain();
  CHECK(step.carries(2, [&] { check_cuda(cudaGraphLaunch(again, stream)); }));
  REQUIRE_CUDA(cudaGraphExecDestroy(again));
  REQUIRE_CUDA(cudaGraphDestroy(clone));
}

TEST_CASE("a capture that fails is ended, names the cause and leaks nothing") {
  const Stream stream = Stream::create();
  const Stream side = Stream::create();
  const DevicePool pool({.max_bytes = 64 * mib});
  const auto fails = [&](const char* cause, const std::function<void()>& mistake) {
    const auto body = [&] {
      Bytes x(4 * mib, stream, pool);
      fill_bytes_async(x, 0, stream);
      mistake();
    };
    CHECK_THROWS_WITH(Graph::capture(stream, body), ContainsSubstring(cause));
    CHECK_FALSE((is_capturing(stream) || is_capturing(side)));
    CHECK(cudaGetLastError() == cudaSuccess);
    CHECK(becomes_empty(pool));
  };
  fails("the user's own", [] { throw std::runtime_error("the user's own"); });
  fails("synchronize cannot be captured", [&] { stream.synchronize(); });
  fails("Graph::capture cannot be", [&] { static_cast<void>(Graph::capture(stream, [] {})); });
  fails("out of memory", [&] { Bytes(62 * mib, stream, pool).reset(); });
  fails("cudaStreamSynchronize", [&] { cudaStreamSynchronize(stream); });
  fails("cudaStreamSynchronize", [&] {
    cudaStreamSynchronize(stream);
    Bytes(mib, stream, pool).reset();
  });
  fails("did not join", [&] {
    side.wait(stream);
    Bytes x(mib, side, pool);
    fill_bytes_async(x, 0, side);
  });
  CHECK_THROWS_WITH(Graph::capture(Stream::legacy(), [] {}), ContainsSubstring("legacy"));
  CHECK_THROWS_AS(Graph().launch(stream), std::invalid_argument);
}

TEST_CASE("a plain capture that runs out of memory names the ways to reuse it") {
  const Stream stream = Stream::create();
  const DevicePool pool({.max_bytes = 64 * mib});
  const auto body = [&] {
    for (int i = 0; i < 8; ++i) Bytes(16 * mib, stream, pool).reset();
  };
  CHECK_THROWS_WITH(PlainGraph(stream, body),
                    ContainsSubstring("Graph::capture") && ContainsSubstring("attach"));
  REQUIRE(becomes_empty(pool));
  CHECK(Graph::capture(stream, body));
}

TEST_CASE("threads capture and launch on one memory at once") {
  const DevicePool pool;
  const GraphMemory memory;
  const auto work = [&] {
    const Stream stream = Stream::create();
    const Stream side = Stream::create();
    Step step(stream, pool, 2 * mib, 2);
    bool all_right = true;
    for (int round = 0; round < 5; ++round) {
      const Graph graph = Graph::capture(stream, memory, [&] { step.run(8, &side); });
      all_right &= step.carries(round, [&] { graph.launch(stream); });
    }
    return all_right;
  };
  std::vector<std::future<bool>> threads(4);
  for (auto& thread : threads) thread = std::async(std::launch::async, work);
  for (auto& thread : threads) CHECK(thread.get());
  CHECK(becomes_empty(pool));
}

}  // namespace
}  // namespace gpubuf::test::lifetime

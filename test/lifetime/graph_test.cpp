// Graph capture: what is captured lives as long as the graph, and the rest leaves it whole.
#include <array>

#include "helpers.hpp"

namespace gpubuf::test::lifetime {
namespace {

cudaStreamCaptureMode each_mode() {
  return GENERATE(cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal,
                  cudaStreamCaptureModeRelaxed);
}

struct Capturing {
  Capturing() { stream.synchronize(); }

  // Takes whatever both pools would hand out, marks it, and replays the graph on a new source.
  void check_replays(const Graph& graph) {
    for (int round = 1; round <= 3; ++round) {
      std::vector<DeviceBuffer<int>> device_markers;
      std::vector<PinnedVector<int>> pinned_markers;
      drain();
      pool.trim();
      for (int i = 0; i < 8; ++i) {
        device_markers.push_back(filled(marker, i % 2 == 0 ? stream : other, Pooled(pool)));
        pinned_markers.emplace_back(count, marker, pinned);
      }
      other.synchronize();
      std::ranges::fill(source, round);
      graph.launch(stream);
      stream.synchronize();
      CHECK(all_are(result, round));
      CHECK(std::ranges::all_of(device_markers,
                                [&](auto& x) { return all_are(to_host(x, stream), marker); }));
      CHECK(std::ranges::all_of(pinned_markers, [](auto& x) { return all_are(x, marker); }));
    }
  }

  Stream stream = Stream::create();
  Stream other = Stream::create();
  DevicePool pool;
  PinnedPool pinned;
  PinnedVector<int> source = PinnedVector<int>(count, original);
  PinnedVector<int> result = PinnedVector<int>(count);
};

}  // namespace

TEMPLATE_LIST_TEST_CASE("a captured loop of temporaries replays while both pools churn",
                        "[lifetime][graph]", AllPolicies) {
  Capturing t;
  const auto policy = make_policy<TestType>(t.pool);
  const auto loop = [&] {
    Owner<TestType> carried = to_device(t.source, t.stream, policy);
    for (int i = 0; i < 3; ++i) {
      Owner<TestType> next = filled(-1, t.stream, policy);
      auto bounce = PinnedBuffer<int>::uninitialized(count, t.pinned);
      copy_async(carried, bounce, t.stream);
      copy_async(bounce, next, t.stream);
      carried = next.clone();
      carried.resize(count + 1);
      carried.resize(count);
    }
    copy_async(carried, t.result, t.stream);
  };
  Graph graph(t.stream, loop, each_mode());
  graph.destroy_graph();
  t.check_replays(graph);

  graph.destroy();
  CHECK(after_drain([&] { return t.pool.stats().live_bytes + t.pinned.stats().live_bytes == 0; }));
  if constexpr (std::same_as<TestType, CountingPolicy>) {
    CHECK(after_drain([&] { return policy.counts->live_bytes == 0; }));
  }
}

TEST_CASE_METHOD(Capturing, "captured rows, batches and fills follow their source",
                 "[lifetime][graph]") {
  using Triple = std::array<int, 3>;
  PinnedVector<Triple> triples(100);
  const Graph graph(stream, [&] {
    DeviceBuffer<int> first(count, stream, pool);
    DeviceBuffer<int> second(count, stream, pool);
    DeviceBuffer<int> third(count, stream, pool);
    fill_bytes_async(first, 0, stream);
    copy_2d_async(source, 64, first, 64, 64, count / 64, stream);
    const auto in_pieces = [&](auto piece_of_source, auto piece_of_destination) {
      CopyBatch batch;
      for (std::size_t i = 0; i < count; i += 32) {
        batch.add(piece_of_source(i), piece_of_destination(i));
      }
      batch.submit(stream);
    };
    const auto on_device = [](DeviceView<int> view) {
      return [view](std::size_t i) { return view.subview(i, 32); };
    };
    const auto on_host = [](std::span<int> span) {
      return [span](std::size_t i) { return span.subspan(i, 32); };
    };
    in_pieces(on_device(first), on_device(second));
    in_pieces(on_device(second), on_host(result));
    in_pieces(on_host(result), on_device(third));
    copy_async(third, result, stream);

    DeviceBuffer<Triple> wide(triples.size(), stream, pool);
    fill_async(wide, Triple{1, 2, 3}, stream);
    copy_async(wide, triples, stream);
  });
  check_replays(graph);
  CHECK(triples.back() == Triple{1, 2, 3});
}

TEMPLATE_LIST_TEST_CASE("older memory that a capture uses lives until the graph is gone",
                        "[lifetime][graph]", AllPolicies) {
  Capturing t;
  const auto policy = make_policy<TestType>(t.pool);
  Owner<TestType> older(count, GENERATE(true, false) ? t.stream : t.other, policy);
  auto bounce = PinnedBuffer<int>::zeroed(count, t.pinned);
  const bool drops_in_capture = GENERATE(true, false);
  const auto drop = [&] {
    older.reset();
    bounce.reset();
  };
  Graph graph(t.stream, [&] {
    copy_async(t.source, older, t.stream);
    copy_async(older, bounce, t.stream);
    copy_async(bounce, older, t.stream);
    copy_async(older, t.result, t.stream);
    if (drops_in_capture) drop();
  });
  drop();
  t.check_replays(graph);
  graph.destroy();
  CHECK(after_drain([&] { return t.pool.stats().live_bytes + t.pinned.stats().live_bytes == 0; }));
}

TEST_CASE_METHOD(Capturing, "a running launch keeps the memory of a destroyed graph",
                 "[lifetime][graph]") {
  const auto releases = std::make_shared<std::atomic<int>>();
  SharedBuffer<int> shared = counted_foreign(other, releases);
  Graph graph(stream, [&] {
    copy_async(to_device(source, stream, pool), shared, stream);
    copy_async(shared, result, stream);
  });
  shared.reset();
  Hold hold(stream);
  graph.launch(stream);
  graph.destroy();
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  CHECK(*releases == 0);
  CHECK(pool.stats().live_bytes == count * sizeof(int));
  hold.release();
  stream.synchronize();
  CHECK(all_are(result, original));
  CHECK(after_drain([&] { return *releases == 1 && pool.stats().live_bytes == 0; }));
}

TEMPLATE_LIST_TEST_CASE("a temporary may cross to a stream that has joined the capture",
                        "[lifetime][graph]", AllPolicies) {
  Capturing t;
  const auto policy = make_policy<TestType>(t.pool);
  const Graph graph(t.stream, [&] {
    const auto temporary = to_device(t.source, t.stream, policy);
    t.other.wait(t.stream);
    copy_async(temporary, t.result, t.other);
    t.stream.wait(t.other);
  });
  t.check_replays(graph);
}

TEST_CASE_METHOD(Capturing, "what cannot be captured throws and leaves the capture whole",
                 "[lifetime][graph]") {
  std::vector<int> pageable(count);
  const auto body = [&] {
    DeviceBuffer<int> device = to_device(source, stream, pool);
    CopyBatch batch;
    batch.add(pageable, device);
    CHECK_THROWS_AS(copy_async(pageable, device, stream), std::invalid_argument);
    CHECK_THROWS_AS(copy_async(device, pageable, stream), std::invalid_argument);
    CHECK_THROWS_AS(copy_2d_async(pageable, 8, device, 8, 4, 4, stream), std::invalid_argument);
    CHECK_THROWS_AS(batch.submit(stream), std::invalid_argument);
    CHECK_THROWS_AS(to_device(pageable, stream, pool), std::invalid_argument);
    CHECK_THROWS_AS(copy_sync(device, result, stream), std::invalid_argument);
    CHECK_THROWS_AS(to_host(device, stream), std::invalid_argument);
    CHECK_THROWS_AS(read_value(device, 0, stream), std::invalid_argument);
    CHECK_THROWS_AS(stream.synchronize(), std::invalid_argument);
    CHECK_THROWS_AS(stream.record().ready(), std::invalid_argument);
    CHECK_THROWS_AS(stream.record().synchronize(), std::invalid_argument);
    copy_async(device, result, stream);
  };
  check_replays(Graph(stream, body, each_mode()));
}

TEST_CASE_METHOD(Capturing,
                 "a buffer whose home is capturing can be used elsewhere once it is ready",
                 "[lifetime][graph]") {
  filled(marker, stream, Pooled(pool)).reset();
  DeviceBuffer<int> reused(count, stream, pool);
  const Graph refusing(
      stream, [&] { CHECK_THROWS_AS(fill_async(reused, original, other), std::invalid_argument); });
  stream.synchronize();
  const Graph accepting(stream, [&] { fill_async(reused, original, other); });
  CHECK(all_are(to_host(reused, other), original));
}

TEST_CASE_METHOD(Capturing, "housekeeping on any thread spoils no capture", "[lifetime][graph]") {
  const auto releases = std::make_shared<std::atomic<int>>();
  const auto housekeeping = [&] {
    const Stream unrelated = Stream::create();
    const RawStream raw;
    const DevicePool own;
    const PinnedPool own_pinned;
    for (const Stream& home : {unrelated, Stream(raw)}) {
      to_device_async(PinnedVector<int>(count, 1, own_pinned), home, own).use_on(other);
      to_device_async(PinnedVector<int>(count, 1, pinned), home, pool).resize(mib);
      Owner<MallocAsync>(count, home).use_on(other);
      Owner<Malloc>(count, home).reset();
      DeviceBuffer<int>(count, home, DevicePool({.backing = Backing::slabs})).reset();
    }
    foreign(std::shared_ptr<void>(releases.get(), [releases](void*) { ++*releases; }),
            static_cast<int*>(nullptr), 0, unrelated)
        .reset();
    unrelated.synchronize();
    own.trim();
    own_pinned.trim();
    drain();
  };
  // These are not used by the graph, but their home is the capturing stream.
  DeviceBuffer<int> older = filled(marker, stream, Pooled(pool));
  Owner<MallocAsync> older_from_driver = filled(marker, stream, MallocAsync());
  Owner<Malloc> older_from_malloc = filled(marker, stream, Malloc());
  copy_async(older, older_from_driver, other);

  const auto body = [&] {
    const DeviceBuffer<int> temporary = to_device(source, stream, pool);
    housekeeping();
    on_new_thread([&] {
      housekeeping();
      older.reset();
    });
    older_from_driver.reset();
    older_from_malloc.reset();
    copy_async(temporary, result, stream);
  };
  check_replays(Graph(stream, body, each_mode()));
  CHECK(*releases == 2);
  CHECK(after_drain([&] { return pool.stats().live_bytes == 0; }));
}

}  // namespace gpubuf::test::lifetime

// Labels, snapshots and running out of memory, in device pools and pinned pools alike.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <deque>
#include <future>
#include <gpubuf/graph.hpp>
#include <gpubuf/growable.hpp>
#include <latch>
#include <map>
#include <optional>
#include <random>

#include "observe/helpers.hpp"
#include "observe/invariants.hpp"
#include "support/data.hpp"
#include "support/hold.hpp"
#include "support/messages.hpp"

namespace gpubuf::test {
namespace {

using Held = std::map<std::string, std::size_t>;

Held held_in(const Snapshot& now) {
  CHECK(flaw_of(now) == "");
  Held held;
  for (const Snapshot::Holder& holder : now.holders) held[now.labels[holder.label]] = holder.bytes;
  return held;
}

// Labels.

TEST_CASE("labels nest, and may end in any order") {
  std::optional<Label> outer(std::in_place, "decode");
  {
    const Label nameless("");
    const MemoryScope scope("layer");
    const Label inner("kv cache");
    CHECK(Label::current() == "decode/layer/kv cache");
    CHECK(std::async(std::launch::async, Label::current).get() == "");
    outer.reset();
    CHECK(Label::current() == "layer/kv cache");
  }
  CHECK(Label::current() == "");

  std::unique_ptr<MemoryScope> phase;
  for (int i = 0; i < 3; ++i) phase = std::make_unique<MemoryScope>("phase");
  CHECK(Label::current() == "phase");
}

TEST_CASE("a label may end on another thread, and after its own thread") {
  auto label = std::make_unique<Label>("here");
  std::jthread([&] {
    const Label own("there");
    label = std::make_unique<Label>("outlives");
  }).join();
  CHECK(Label::current() == "");
  const Label later("later");
  label.reset();
  CHECK(Label::current() == "later");
}

TEST_CASE("a path that is too long is cut after a whole character") {
  std::string name;
  for (int i = 0; i < 100'000; ++i) name += "é";
  const Label label(name);
  CHECK(Label::current() == name.substr(0, Label::max_path_bytes - 4) + "...");
  const Label inner("inner");
  CHECK(Label::current().size() <= Label::max_path_bytes);
}

// Snapshots.

TEMPLATE_LIST_TEST_CASE("a snapshot has each block under its label, and the pool's statistics", "",
                        PoolKinds) {
  const TestType kind(64 * mib);
  CHECK(held_in(snapshot(kind.pool)).empty());
  const auto plain = kind.make(1);
  const auto empty = kind.make(0);
  const Label outer("decode");
  kind.make(777).reset();
  const auto a = kind.make(1000);
  const Label inner("kv cache");
  const auto b = kind.make(3 * mib);
  const auto c = kind.make(5);
  const auto elsewhere = std::async(std::launch::async, [&] { return kind.make(10); }).get();

  const Snapshot now = snapshot(kind.pool);
  CHECK(held_in(now) == Held{{"", 11}, {"decode", 1000}, {"decode/kv cache", 3 * mib + 5}});
  CHECK(now.stats == kind.pool.stats());
  CHECK(now.history.empty());
  const auto block = std::ranges::find(now.blocks, 3 * mib, &Snapshot::Block::bytes);
  REQUIRE(block != now.blocks.end());
  CHECK(block->address == reinterpret_cast<std::uintptr_t>(b.data()));
  const bool on_device = std::same_as<TestType, OnDevice>;
  CHECK(now.device == (on_device ? 0 : -1));
  CHECK(block->stream == (on_device ? reinterpret_cast<std::uintptr_t>(kind.stream.get()) : 0));
}

TEMPLATE_LIST_TEST_CASE("a freed block waits for the GPU, and is idle after it", "", PoolKinds) {
  const TestType kind(64 * mib);
  DeviceBuffer<char> other(8 * mib, kind.stream);
  auto block = kind.make(8 * mib);
  Hold hold(kind.stream);
  copy_async(block, other, kind.stream);
  block.reset();
  const Snapshot busy = snapshot(kind.pool);
  CHECK(held_in(busy).empty());
  CHECK(busy.split.waiting_bytes >= 8 * mib);
  CHECK_FALSE(hold.timed_out());
  hold.release();
  kind.stream.synchronize();
  CHECK(snapshot(kind.pool).split.idle_bytes == busy.stats.reserved_bytes);
}

TEMPLATE_LIST_TEST_CASE("a block that only a graph keeps is held by graphs", "", PoolKinds) {
  const TestType kind(32 * mib);
  DeviceBuffer<char> other(24 * mib, kind.stream);
  auto block = kind.make(24 * mib);
  test::Graph graph(kind.stream, [&] { copy_async(block, other, kind.stream); });
  block.reset();
  const Snapshot now = snapshot(kind.pool);
  CHECK(flaw_of(now) == "");
  CHECK(now.split.graph_bytes == 24 * mib);
  CHECK(now.split.live_bytes == 0);
  CHECK(now.stats == kind.pool.stats());
  CHECK_REFUSED(OutOfMemory, Mentions("24.0 MiB held by graphs", "Graphs hold"),
                kind.make(16 * mib));
  graph.destroy();
  CHECK(eventually([&] { return snapshot(kind.pool).split.graph_bytes == 0; }));
}

TEMPLATE_LIST_TEST_CASE("a snapshot spoils no capture", "", PoolKinds) {
  const TestType kind(32 * mib);
  const Stream other = Stream::create();
  DeviceBuffer<char> sink(100, other);
  copy_async(kind.make(100), sink, other);
  const auto kept = kind.make(100);
  const test::Graph graph(kind.stream, [&] { CHECK(held_in(snapshot(kind.pool)).size() == 1); });
  graph.launch(kind.stream);
  kind.stream.synchronize();
}

TEST_CASE("a snapshot has bare, growable and resized blocks, and a graph's space") {
  const OnDevice kind(128 * mib);
  std::optional<Label> label(std::in_place, "bare");
  void* const bare = kind.pool.allocate(100, kind.stream);
  label.emplace("growable");
  DeviceBuffer<char, Owning, Growable> growable(0, kind.stream, Growable{.pool = kind.pool});
  label.emplace("resized");
  auto resized = kind.make(2 * mib);
  resized.resize(3 * mib);
  label.emplace("captured");
  DeviceBuffer<char> output;
  const auto graph = gpubuf::Graph::capture(kind.stream, [&] {
    auto temporary = kind.make(8 * mib);
    fill_async(temporary, 1, kind.stream);
    output = kind.make(mib);
    fill_async(output, 1, kind.stream);
  });
  label.reset();
  growable.resize(5 * mib + 1);

  const Snapshot now = snapshot(kind.pool);
  CHECK(held_in(now) ==
        Held{{"bare", 100}, {"growable", 5 * mib + 1}, {"resized", 3 * mib}, {"captured", mib}});
  CHECK(now.stats == kind.pool.stats());
  CHECK(now.split.graph_bytes >= 9 * mib);
  for (const Snapshot::Block& block : now.blocks) {
    CAPTURE(now.labels[block.label]);
    CHECK(block.in_graph == (block.bytes == mib));
    if (!block.in_graph) CHECK(block.stream == reinterpret_cast<std::uintptr_t>(kind.stream.get()));
  }
  kind.pool.deallocate(bare, 100, kind.stream);
}

TEST_CASE("a snapshot of a pool that is asleep still has its holders") {
  const OnDevice kind(64 * mib);
  const Label label("weights");
  const auto kept = kind.make(3 * mib);
  auto dropped = kind.make(20 * mib);
  const DeviceBuffer<char, Owning, Growable> growable(5, kind.stream, Growable{.pool = kind.pool});
  kind.pool.sleep();
  dropped.reset();
  const Snapshot now = snapshot(kind.pool);
  CHECK(now.asleep);
  CHECK(held_in(now) == Held{{"weights", 3 * mib + 5}});
  CHECK(now.stats == kind.pool.stats());
  kind.pool.wake();
  CHECK_FALSE(snapshot(kind.pool).asleep);
}

// Each thread passes a baton between streams: it makes the next block before it drops the last. A
// look that is not of one instant finds a thread with none, or with more than two.
TEMPLATE_LIST_TEST_CASE("a snapshot is of one instant while many threads work", "", PoolKinds) {
  constexpr unsigned threads = 6;
  const TestType kind(512 * mib);
  std::atomic<bool> stops = false;
  std::latch started(threads);
  const auto work = [&](unsigned thread) {
    const std::array streams{Stream::create(), Stream::create(), Stream::create()};
    std::mt19937 random(thread);
    const Label label("thread " + std::to_string(thread));
    auto baton = kind.make(1, streams[0]);
    started.count_down();
    for (unsigned round = 1; !stops; ++round) {
      const std::size_t bytes = 1 + random() % (round % 64 == 0 ? 3 * mib : 8 * kib);
      baton = kind.make(bytes, streams[random() % streams.size()]);
      if (round % 512 == 0) kind.pool.trim();
    }
  };
  std::vector<std::future<void>> running;
  for (unsigned i = 0; i < threads; ++i) running.push_back(std::async(std::launch::async, work, i));
  started.wait();

  std::string flaw;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
  for (int i = 0; flaw.empty() && (i < 20 || std::chrono::steady_clock::now() < deadline); ++i) {
    const Snapshot now = snapshot(kind.pool);
    flaw = flaw_of(now);
    if (now.holders.size() != threads) flaw += "a thread has no block, or a block no label";
    for (const Snapshot::Holder& holder : now.holders) {
      if (holder.blocks > 2) flaw += "a thread has more than two blocks";
    }
  }
  stops = true;
  for (auto& thread : running) thread.get();
  CHECK(flaw == "");
  CHECK(snapshot(kind.pool).stats == kind.pool.stats());
}

TEMPLATE_LIST_TEST_CASE("a history has a pool's latest events, while it is on", "", PoolKinds) {
  const TestType kind(32 * mib);
  const TestType other(32 * mib);
  const Debugging debugging({.history = true});
  std::optional<Label> label(std::in_place, "first");
  auto block = kind.make(100);
  const auto address = reinterpret_cast<std::uintptr_t>(block.data());
  label.emplace("second");
  other.make(1).reset();
  block.reset();

  const Snapshot now = snapshot(kind.pool);
  REQUIRE(now.history.size() == 2);
  for (const Snapshot::Event& event : now.history) {
    CHECK(std::tuple(event.address, event.bytes, now.labels[event.label]) ==
          std::tuple(address, std::size_t{100}, std::string("first")));
  }
  CHECK((!now.history[0].is_free && now.history[1].is_free));
  CHECK((now.history[0].time_ns <= now.history[1].time_ns && now.history[1].time_ns <= 0));

  for (std::size_t i = 1; i <= 50'000; ++i) kind.make(i).reset();
  const Snapshot later = snapshot(kind.pool);
  CHECK(later.history.size() == 100'000);
  CHECK(later.dropped_events == 2);
  CHECK(later.history.back().bytes == 50'000);
  set_debug({});
  CHECK(snapshot(kind.pool).history.empty());
}

TEST_CASE("a buffer that is resized in place keeps its label in the history") {
  const Debugging debugging({.history = true});
  const Stream stream = Stream::create();
  const DevicePool pool({.backing = Backing::virtual_memory});
  std::optional<Label> label(std::in_place, "cache");
  DeviceBuffer<int, Owning, Growable> growing(0, stream, {.pool = pool});
  DeviceBuffer<int> shrinking(1000, stream, pool);
  label.emplace("request");
  growing.resize(1000);
  shrinking.resize(10);
  const Snapshot now = snapshot(pool);
  REQUIRE(now.history.size() == 4);
  for (const Snapshot::Event& event : now.history) CHECK(now.labels[event.label] == "cache");
}

TEMPLATE_LIST_TEST_CASE("a new pool does not get the history of a dead one", "", PoolKinds) {
  const Debugging debugging({.history = true});
  for (int i = 0; i < 20; ++i) {
    drain();
    const TestType kind(32 * mib);
    kind.make(1).reset();
    CHECK(snapshot(kind.pool).history.size() == 2);
  }
}

// The message.

TEMPLATE_LIST_TEST_CASE("the message of a fragmented pool names who strands it", "", PoolKinds) {
  const TestType kind(32 * mib);
  const auto kept = fragment(kind);
  const std::string message = message_of<OutOfMemory>([&] { return kind.make(8 * mib); });
  CHECK_THAT(message, Mentions("Fragmentation: 9", "\"tokens\" strands", "its own 1.9 MiB"));
  CHECK_THAT(message, !Mentions("leak"));
}

TEMPLATE_LIST_TEST_CASE("the message of a leaking pool names the leak", "", PoolKinds) {
  const TestType kind(32 * mib);
  const auto kept = leak(kind);
  const std::string message = message_of<OutOfMemory>([&] { return kind.make(8 * mib); });
  CHECK_THAT(message, Mentions("28.0 MiB live",
                               "largest holders:\n    \"request */logits\" (160 labels): 20971520 "
                               "bytes (20.0 MiB) in 160 blocks\n    \"weights\": 8388608 bytes"));
  CHECK_THAT(message, !Mentions("Fragmentation"));
}

TEMPLATE_LIST_TEST_CASE("a full pool's last holes are not given as the cause", "", PoolKinds) {
  const TestType kind(32 * mib);
  std::vector<typename TestType::Buffer> kept(64);
  for (auto& buffer : kept) buffer = kind.make(512 * kib);
  for (std::size_t i = 0; i < kept.size(); i += 8) kept[i].reset();
  CHECK(snapshot(kind.pool).refused_bytes == 0);
  CHECK_REFUSED(
      OutOfMemory,
      Mentions("pool is 88% full, and minor fragmentation", 4 * mib, "The pool is full") &&
          !Mentions("would fit"),
      kind.make(2 * mib));
  CHECK(snapshot(kind.pool).refused_bytes == 2 * mib);
  CHECK_REFUSED(OutOfMemory, Mentions("33.0 MiB is larger than the limit") && !Mentions("is full"),
                kind.make(33 * mib));
}

TEMPLATE_LIST_TEST_CASE("a leak of tiny blocks counts with its rounding", "", PoolKinds) {
  const TestType kind(4 * mib);
  std::vector<typename TestType::Buffer> kept;
  std::optional<Label> label(std::in_place, "weights");
  kept.push_back(kind.make(100 * kib));
  label.emplace("flags");
  const std::string message = message_of<OutOfMemory>([&] {
    while (true) kept.push_back(kind.make(1));
  });
  CHECK_THAT(message, Mentions("with their rounding", "largest holders:\n    \"flags\"",
                               "3.9 MiB with rounding"));
  CHECK_THAT(message, !Mentions("ragmentation"));
}

TEMPLATE_LIST_TEST_CASE("a small leak is named beside a larger holder", "", PoolKinds) {
  const TestType kind(32 * mib);
  std::vector<typename TestType::Buffer> kept(56);
  std::optional<Label> label(std::in_place, "weights");
  for (auto& buffer : kept) buffer = kind.make(512 * kib);
  label.emplace("masks");
  const std::string message = message_of<OutOfMemory>([&] {
    while (true) {
      kind.make(64 * kib).reset();
      kept.push_back(kind.make(32 * kib));
    }
  });
  CHECK_THAT(message, Mentions("\"weights\": ", "\"masks\": ", "The pool is full"));
}

TEMPLATE_LIST_TEST_CASE("the first OutOfMemory that is thrown writes the snapshot file", "",
                        PoolKinds) {
  const TestType kind(32 * mib);
  const bool is_page = GENERATE(false, true);
  const ScratchPath file(is_page ? ".html" : ".json");
  const Debugging debugging({.snapshot = file.path});
  auto block = kind.make(32 * mib);
  on_out_of_memory(kind.pool, [&](std::size_t) { return !std::exchange(block, {}).empty(); });
  const Label label("hog");
  const auto hog = kind.make(32 * mib);
  CHECK_FALSE(std::filesystem::exists(file.path));

  CHECK_REFUSED(OutOfMemory, Mentions(file.path), kind.make(1));
  CHECK(file.text().starts_with(is_page ? "<!DOCTYPE html>" : "{\"format\""));
  CHECK_THAT(file.text(), Mentions("\"hog\""));
  std::filesystem::remove(file.path);
  CHECK_REFUSED(OutOfMemory, !Mentions(file.path), kind.make(1));
  CHECK_FALSE(std::filesystem::exists(file.path));

  ErrorRecorder errors;
  set_debug({.snapshot = file.path + "/file"});
  CHECK_REFUSED(OutOfMemory, Mentions("\"hog\""), kind.make(1));
  CHECK_THAT(errors.take().at(0), Mentions(file.path, "No such file"));
}

// The handler.

TEMPLATE_LIST_TEST_CASE("a handler is asked for as long as it returns true", "", PoolKinds) {
  const TestType kind(32 * mib);
  std::vector<typename TestType::Buffer> cache;
  for (int i = 0; i < 4; ++i) cache.push_back(kind.make(8 * mib));
  std::vector<std::size_t> asked;
  CHECK_FALSE(on_out_of_memory(kind.pool, [&](std::size_t bytes) {
    asked.push_back(bytes);
    if (cache.empty()) return false;
    cache.pop_back();
    kind.pool.trim();
    return flaw_of(snapshot(kind.pool)).empty();
  }));

  const auto large = kind.make(24 * mib - 1);
  CHECK(asked == std::vector(3, 24 * mib - 1));
  CHECK_REFUSED(OutOfMemory, Mentions("largest holders"), kind.make(9 * mib));
  CHECK(asked.size() == 5);
  CHECK(on_out_of_memory(kind.pool, {}));
  CHECK_THROWS_AS(kind.make(9 * mib), OutOfMemory);
  CHECK(asked.size() == 5);
}

TEMPLATE_LIST_TEST_CASE("a handler may run out, throw, and replace itself", "", PoolKinds) {
  const TestType kind(32 * mib);
  auto all = kind.make(32 * mib);
  int calls = 0;

  SECTION("it is not asked about its own allocation, even through another pool's handler") {
    const TestType second(32 * mib);
    on_out_of_memory(second.pool, [&](std::size_t) { return !kind.make(7).empty(); });
    on_out_of_memory(kind.pool,
                     [&](std::size_t) { return ++calls < 10 && !second.make(33 * mib).empty(); });
    CHECK_REFUSED(OutOfMemory, Mentions("requested 7 bytes"), kind.make(1));
    CHECK(calls == 1);
  }
  SECTION("what it throws comes out, and it is asked again the next time") {
    on_out_of_memory(kind.pool, [&](std::size_t) -> bool { throw std::range_error("full"); });
    CHECK_THROWS_AS(kind.make(1), std::range_error);
    CHECK_THROWS_AS(kind.make(1), std::range_error);
  }
  SECTION("it lives to the end of its call") {
    auto token = std::make_shared<int>();
    const std::weak_ptr<int> watch = token;
    on_out_of_memory(kind.pool, [&, pool = kind.pool, token = std::move(token)](std::size_t) {
      on_out_of_memory(pool, {});
      all.reset();
      return !watch.expired();
    });
    CHECK(kind.make(1).size() == 1);
    CHECK(watch.expired());
  }
  all.reset();
  CHECK(kind.make(32 * mib).size() == 32 * mib);
}

TEST_CASE("a handler makes room for a buffer that grows, which keeps its contents") {
  const OnDevice kind(32 * mib);
  const auto values = pattern<char>(4 * mib);
  const auto grow = [&](auto buffer) {
    auto cache = kind.make(24 * mib);
    int calls = 0;
    on_out_of_memory(kind.pool, [&](std::size_t) {
      ++calls;
      CHECK(flaw_of(snapshot(kind.pool)) == "");
      return !std::exchange(cache, {}).empty();
    });
    buffer.resize(16 * mib);
    CHECK(calls == 1);
    CHECK_REFUSED(OutOfMemory, Mentions("largest holders"), buffer.resize(33 * mib));
    CHECK(calls == 2);
    CHECK(same_bytes(to_host(buffer.subview(0, values.size()), kind.stream), values));
    on_out_of_memory(kind.pool, {});
  };
  grow(to_device(values, kind.stream, kind.pool));
  grow(to_device(values, kind.stream, Growable{.max_bytes = gib, .pool = kind.pool}));
}

TEST_CASE("a handler makes room in a capture, which stays whole") {
  const OnDevice kind(32 * mib);
  const Stream other = Stream::create();
  auto cache = kind.make(32 * mib, other);
  on_out_of_memory(kind.pool, [&](std::size_t) { return !std::exchange(cache, {}).empty(); });
  DeviceBuffer<char> result(4, kind.stream);
  const auto graph = gpubuf::Graph::capture(kind.stream, [&] {
    auto temporary = kind.make(16 * mib);
    fill_async(temporary, 7, kind.stream);
    copy_async(temporary.subview(0, 4), result, kind.stream);
  });
  graph.launch(kind.stream);
  CHECK(to_host(result, kind.stream) == std::vector<char>(4, 7));
  CHECK(cache.empty());
}

TEMPLATE_LIST_TEST_CASE("threads that share a cache never run out while it can give way", "",
                        PoolKinds) {
  const TestType kind(64 * mib);
  std::mutex mutex;
  std::deque<typename TestType::Buffer> cache;
  on_out_of_memory(kind.pool, [&](std::size_t) {
    const std::lock_guard lock(mutex);
    if (cache.empty()) return false;
    cache.pop_front();
    return true;
  });
  const auto work = [&] {
    const Stream stream = Stream::create();
    for (int i = 0; i < 200; ++i) {
      auto entry = kind.make(2 * mib, stream);
      const std::lock_guard lock(mutex);
      cache.push_back(std::move(entry));
    }
  };
  std::vector<std::future<void>> threads;
  for (int i = 0; i < 6; ++i) threads.push_back(std::async(std::launch::async, work));
  for (auto& thread : threads) CHECK_NOTHROW(thread.get());
  CHECK(kind.pool.stats().allocations == 1200);
}

TEMPLATE_LIST_TEST_CASE("a handler ends with its pool", "", PoolKinds) {
  auto token = std::make_shared<int>();
  const std::weak_ptr<int> watch = token;
  on_out_of_memory(TestType(32 * mib).pool,
                   [token = std::move(token)](std::size_t) { return false; });
  CHECK(eventually([&] { return watch.expired(); }));
}

TEMPLATE_LIST_TEST_CASE("a thread whose handler finds nothing left gets what another's has freed",
                        "", PoolKinds) {
  const TestType kind(32 * mib);
  auto cache = kind.make(32 * mib);
  on_out_of_memory(kind.pool, [&](std::size_t bytes) {
    if (bytes == 1) return !std::exchange(cache, {}).empty();
    // Another thread runs out meanwhile, which also shows that no lock is held.
    std::async(std::launch::async, [&] { kind.make(1).reset(); }).get();
    return false;
  });
  CHECK(kind.make(2).size() == 2);
}

}  // namespace
}  // namespace gpubuf::test

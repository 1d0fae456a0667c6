// Random captures with forks and joins, under the simulator's race detection.
#include <catch2/catch_test_macros.hpp>
#include <gpubuf/graph.hpp>
#include <gpubuf/growable.hpp>
#include <gpubuf/sim.hpp>
#include <random>

#include "graph/step.hpp"
#include "support/sim/alone.hpp"

namespace gpubuf::test {
namespace {

/// Each block is written and read by chains of calls that are in order, so the only races that can
/// be found are between a block and an earlier one at its address.
class RandomCapture {
public:
  RandomCapture(unsigned seed, DevicePool pool) : random_(seed), pool_(std::move(pool)) {
    for (Stream& stream : streams_) stream = Stream::create();
    check_cuda(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
  }
  RandomCapture(const RandomCapture&) = delete;
  RandomCapture& operator=(const RandomCapture&) = delete;
  ~RandomCapture() { cudaEventDestroy(event_); }

  [[nodiscard]] const Stream& any_stream() { return streams_[random_() % streams_.size()]; }

  gpubuf::Graph capture(const GraphMemory& memory, int steps) {
    return gpubuf::Graph::capture(streams_[0], memory, [&] {
      for (const Stream& stream : streams_) stream.wait(streams_[0]);
      for (int i = 0; i < steps; ++i) take_step();
      while (!blocks_.empty()) drop(0);
      for (const Stream& stream : streams_) streams_[0].wait(stream);
    });
  }

private:
  struct Block {
    DeviceBuffer<std::byte> buffer;  // empty for bare memory
    DeviceView<std::byte> view;
    const Stream* last;
  };

  void take_step() {
    const auto draw = random_() % 10;
    if (draw == 0) return order(any_stream(), any_stream());
    if (draw < 4 || blocks_.empty()) return make();
    const std::size_t which = random_() % blocks_.size();
    draw < 7 ? use(blocks_[which]) : drop(which);
  }

  void order(const Stream& first, const Stream& then) {
    if (random_() % 2 == 0) return then.wait(first);
    check_cuda(cudaEventRecord(event_, first));
    check_cuda(cudaStreamWaitEvent(then, event_));
  }

  void make() {
    const Stream& stream = any_stream();
    const std::size_t bytes =
        random_() % 2 == 0 ? 1 + random_() % 4000 : 256 * kib + random_() % 99999;
    Block block{{}, {}, &stream};
    if (random_() % 3 == 0) {
      const std::size_t alignment = std::size_t{256} << random_() % 6;
      void* const data = pool_.allocate(bytes, stream, alignment);
      REQUIRE(reinterpret_cast<std::uintptr_t>(data) % alignment == 0);
      block.view = borrow(static_cast<std::byte*>(data), bytes, 0);
    } else {
      block.buffer = DeviceBuffer<std::byte>(bytes, stream, pool_);
      block.view = block.buffer.view();
    }
    fill_bytes_async(block.view, 0, stream);
    blocks_.push_back(std::move(block));
  }

  void use(Block& block) {
    const Stream& stream = any_stream();
    order(*std::exchange(block.last, &stream), stream);
    const auto how = random_() % 3;
    if (how == 0) return fill_bytes_async(block.view, 0, stream);
    block.view.use_on(stream);
    check_cuda(cudaMemsetAsync(block.view.data(), 1, block.view.size(), stream));
    if (how == 1) block.view.done_on(stream);
  }

  void drop(std::size_t which) {
    std::swap(blocks_[which], blocks_.back());
    Block& block = blocks_.back();
    if (block.buffer.empty()) pool_.deallocate(block.view.data(), block.view.size(), *block.last);
    blocks_.pop_back();
  }

  std::mt19937 random_;
  DevicePool pool_;
  std::array<Stream, 4> streams_;
  cudaEvent_t event_ = nullptr;
  std::vector<Block> blocks_;
};

TEST_CASE("random captures reuse memory without a race, in any order of replay") {
  RUN_ALONE();
  sim::set_race_detection(true);
  for (unsigned seed = 1; seed <= 25; ++seed) {
    INFO("seed " << seed);
    sim::set_seed(seed);
    const DevicePool pool({.backing = seed % 5 == 0 ? Backing::slabs : Backing::automatic});
    const GraphMemory memory;
    RandomCapture program(seed, pool);
    const std::array graphs{program.capture(memory, 400), program.capture(memory, 100)};
    for (std::size_t i = 0; i < 4; ++i) graphs[(i + seed / 2) % 2].launch(program.any_stream());
    REQUIRE_CUDA(cudaDeviceSynchronize());
    const PoolStats stats = pool.stats();
    CHECK(stats.live_blocks == 0);
    CHECK(stats.graph_bytes <= 3 * stats.peak_live_bytes + 4 * mib);
  }
}

TEST_CASE("a branch reuses its own memory among thousands of blocks that it cannot have") {
  RUN_ALONE();
  sim::set_race_detection(true);
  const Stream stream = Stream::create();
  const Stream side = Stream::create();
  const DevicePool pool;
  std::vector<DeviceBuffer<int>> kept;
  const auto graph = gpubuf::Graph::capture(stream, [&] {
    side.wait(stream);
    for (int i = 0; i < 2000; ++i) fill_async(kept.emplace_back(100, stream, pool), i, stream);
    // Both long rows of freed blocks, and many small holes.
    for (std::size_t i = 0; i < kept.size(); ++i) {
      if (i < 1000 || i % 2 == 0) kept[i].reset();
    }
    const std::size_t before = pool.stats().graph_bytes;
    for (int i = 0; i < 3000; ++i) {
      DeviceBuffer<int> x(100, side, pool);
      fill_async(x, i, side);
    }
    CHECK(pool.stats().graph_bytes <= before + 512 * kib);
    stream.wait(side);
  });
  graph.launch(stream);
  stream.synchronize();
}

TEST_CASE("a capture finds its new chunk among many holes that it cannot have") {
  const Stream stream = Stream::create();
  const Stream side = Stream::create();
  const DevicePool pool({.max_bytes = 64 * mib, .backing = Backing::slabs});
  const auto graph = gpubuf::Graph::capture(stream, [&] {
    side.wait(stream);
    std::vector<DeviceBuffer<std::byte>> blocks;
    for (int i = 0; i <= 40; ++i) {
      fill_bytes_async(blocks.emplace_back(i < 40 ? mib : 8 * mib, side, pool).subview(0, 8), 0,
                       side);
    }
    blocks.clear();
    DeviceBuffer<std::byte>(mib, stream, pool).reset();
    stream.wait(side);
  });
  CHECK(pool.stats().graph_bytes == 49 * mib);
}

TEST_CASE("a buffer that a graph uses can shrink again and again, and keeps no more events") {
  const Stream stream = Stream::create();
  DeviceBuffer<int, Owning, Growable> cache(1000, stream);
  const auto graph = gpubuf::Graph::capture(stream, [&] { fill_async(cache, 1, stream); });
  const auto events_after = [&](int rounds) {
    for (int i = 0; i < rounds; ++i) {
      cache.resize(0);
      cache.resize(1000);
      stream.synchronize();
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    return sim::usage(0).live_events;
  };
  const auto before = events_after(1);
  CHECK(events_after(400) < before + 200);
}

TEST_CASE("the CUDA calls of a capture grow only in proportion to its graph") {
  const Stream stream = Stream::create();
  const Stream side = Stream::create();
  const auto calls = [&](int layers) {
    Step step(stream, DevicePool(), 64 * kib, layers);
    const auto before = sim::this_thread_call_count();
    CHECK(gpubuf::Graph::capture(stream, [&] { step.run(8, &side); }));
    return sim::this_thread_call_count() - before;
  };
  CHECK(calls(100) <= 10 * calls(10));
}

}  // namespace
}  // namespace gpubuf::test

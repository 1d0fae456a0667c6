// A step of 24 layers with 8 temporaries each, for 8 batch sizes: captured, as nodes, and eager.
#include <algorithm>
#include <array>
#include <gpubuf/graph.hpp>
#include <numeric>
#include <stdexcept>

#include "groups/groups.hpp"
#include "jobs/layer.hpp"
#include "load/trial.hpp"

namespace bench {
namespace {

using gpubuf::Stream;
using server::Word;

constexpr std::size_t layers = 24;
constexpr std::size_t largest_batch = 8;
/// At the largest batch. Each is read by the next; the layer's input lives until its end.
constexpr std::array<std::size_t, 8> temporary_mib{8, 24, 64, 32, 1, 16, 48, 8};
/// Each kernel writes this many words, so that a replay costs what its nodes do.
constexpr std::size_t words = 4096;
/// With a fork, these two of the eight are made on the second stream, beside the next two.
constexpr std::size_t first_forked = 4;

/// With `kept`, each graph's last buffer outlives its capture.
enum class Shape { small_first, large_first, forked, kept };

class Step {
public:
  explicit Step(Shape shape) : shape_(shape) {
    fill_async(one_, 1U, stream);
    std::iota(batches_.begin(), batches_.end(), 1);
    if (shape != Shape::small_first) std::ranges::reverse(batches_);
  }

  [[nodiscard]] const std::array<std::size_t, largest_batch>& batches() const { return batches_; }

  template <gpubuf::AllocationPolicy Policy>
  void run(std::size_t batch, const Policy& policy, bool may_fork = true) {
    using Buffer = gpubuf::DeviceBuffer<Word, gpubuf::Owning, Policy>;
    const auto next = [&](const Word* from, std::size_t index, const Stream& on) {
      Buffer to(temporary_mib[index] * mib / largest_batch * batch / sizeof(Word), on, policy);
      server::launch_layer({from, words, one_.data(), 1, to.data(), words}, on);
      return to;
    };
    const Stream& side = may_fork && shape_ == Shape::forked ? side_ : stream;
    Buffer x;
    for (std::size_t layer = 0; layer < layers; ++layer) {
      const Buffer residual = std::move(x);
      x = next(layer == 0 ? one_.data() : residual.data(), 0, stream);
      for (std::size_t i = 1; i < first_forked; ++i) x = next(x.data(), i, stream);
      side.wait(stream);
      const Buffer branch = next(next(x.data(), first_forked, side).data(), first_forked + 1, side);
      Buffer y = next(next(x.data(), first_forked + 2, stream).data(), first_forked + 3, stream);
      stream.wait(side);
      branch.use_on(stream);
      server::launch_layer({y.data(), words, branch.data(), words, y.data(), words}, stream);
      x = std::move(y);
    }
    stream.wait(side);  // for the node that frees its last temporary
    if constexpr (std::same_as<Policy, gpubuf::Pooled>) {
      if (shape_ == Shape::kept && may_fork) {
        auto& kept = kept_.emplace_back(2 * mib / sizeof(Word), stream, policy);
        copy_async(x.subview(0, words), kept.subview(0, words), stream);
        return copy_async(kept.subview(0, words), output_, stream);
      }
    }
    copy_async(x.subview(0, words), output_, stream);
  }

  void verify() {
    Word expected = 1;
    for (std::size_t layer = 0; layer < layers; ++layer) expected = 2 * (expected + 6);
    if (std::ranges::count(to_host(output_, stream), expected) != words)
      throw std::runtime_error("the step's result is wrong");
    fill_async(output_, 0U, stream);
  }

  const Stream stream = Stream::create();

private:
  const Shape shape_;
  const Stream side_ = Stream::create();
  std::array<std::size_t, largest_batch> batches_{};
  gpubuf::DeviceBuffer<Word> one_{words, stream};
  gpubuf::DeviceBuffer<Word> output_{words, stream};
  std::vector<gpubuf::DeviceBuffer<Word>> kept_;
};

std::vector<gpubuf::Graph> capture_with_gpubuf(Step& step, const gpubuf::DevicePool& pool) {
  const gpubuf::GraphMemory memory;
  std::vector<gpubuf::Graph> graphs;
  for (const std::size_t batch : step.batches()) {
    graphs.push_back(gpubuf::Graph::capture(step.stream, memory,
                                            [&] { step.run(batch, gpubuf::Pooled(pool)); }));
  }
  return graphs;
}

std::vector<RawExecutable> capture_nodes(Step& step) {
  std::vector<RawExecutable> graphs;
  for (const std::size_t batch : step.batches()) {
    const RawGraph graph = capture(step.stream, [&] { step.run(batch, gpubuf::MallocAsync()); });
    graphs.push_back(instantiate(graph.get()));
  }
  return graphs;
}

void launch(const gpubuf::Graph& graph, const Stream& stream) { graph.launch(stream); }

void launch(const RawExecutable& graph, const Stream& stream) {
  check(cudaGraphLaunch(graph.get(), stream), "cudaGraphLaunch");
}

template <std::ranges::range Graphs>
void verify_each(const Graphs& graphs, Step& step) {
  for (const auto& graph : graphs) {
    launch(graph, step.stream);
    step.verify();
  }
}

// Memory is over the live bytes of the eager step on one stream.
std::vector<Result> compare_captures(Shape shape) {
  Step step(shape);
  const auto run_eagerly = [&](const gpubuf::DevicePool& pool) {
    for (const std::size_t batch : step.batches()) step.run(batch, gpubuf::Pooled(pool), false);
  };
  const gpubuf::DevicePool yardstick;
  run_eagerly(yardstick);
  const std::size_t live = yardstick.stats().peak_live_bytes;
  const auto outcome = [&](const Timing& timing, std::size_t reserved) {
    return load::Outcome{.seconds = timing.wall, .reserved_over_live = load::ratio(reserved, live)};
  };
  const auto ours = [&] {
    const gpubuf::DevicePool pool;
    std::vector<gpubuf::Graph> graphs;
    const Timing timing = timed([&] { graphs = capture_with_gpubuf(step, pool); });
    verify_each(graphs, step);
    return outcome(timing, pool.stats().peak_reserved_bytes);
  };
  const auto nodes = [&] {
    check(cudaDeviceGraphMemTrim(0), "cudaDeviceGraphMemTrim");
    std::vector<RawExecutable> graphs;
    const Timing timing = timed([&] { graphs = capture_nodes(step); });
    verify_each(graphs, step);
    std::uint64_t reserved = 0;
    check(cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrReservedMemCurrent, &reserved),
          "cudaDeviceGetGraphMemAttribute");
    return outcome(timing, reserved);
  };
  const auto eager = [&] {
    const gpubuf::DevicePool pool;
    const Timing timing = timed([&] { run_eagerly(pool); });
    step.verify();
    return outcome(timing, pool.stats().peak_reserved_bytes);
  };
  return load::compare({{"gpubuf", ours}, {"MallocAsync nodes", nodes}, {"eager", eager}}, 5);
}

template <std::ranges::range Graphs>
Contender replaying(const char* name, const Graphs& graphs, Step& step) {
  Contender contender = repeating(name, [&] {
    for (const auto& graph : graphs) launch(graph, step.stream);
    step.stream.synchronize();
  });
  contender.begin = [&] { verify_each(graphs, step); };
  return contender;
}

std::vector<Result> compare_replays(Shape shape) {
  Step step(shape);
  const auto ours = capture_with_gpubuf(step, gpubuf::DevicePool());
  const auto nodes = capture_nodes(step);
  return measure({replaying("gpubuf", ours, step), replaying("MallocAsync nodes", nodes, step)},
                 {.warm_up = 2, .rounds = 15, .budget_seconds = 1});
}

/// As ggml does: each step is captured anew, with bare memory, and updates the one executable.
load::Outcome capture_at_every_step(bool attaches) {
  constexpr std::size_t steps = 2000;
  constexpr std::size_t bytes = 32 * mib;
  const Stream stream = Stream::create();
  const gpubuf::DevicePool pool;
  const gpubuf::GraphMemory memory;
  auto count = gpubuf::DeviceBuffer<Word>::zeroed(1, stream);
  const auto one = gpubuf::DeviceBuffer<Word>::filled(1, 1U, stream);
  RawExecutable executable;
  const double start = now();
  for (std::size_t step = 0; step < steps; ++step) {
    const RawGraph graph = capture(stream, [&] {
      if (attaches) memory.attach(stream);
      auto* const scratch = static_cast<Word*>(pool.allocate(bytes, stream));
      server::launch_layer({count.data(), 1, one.data(), 1, scratch, 1}, stream);
      server::launch_layer({scratch, 1, one.data(), 1, count.data(), 1}, stream);
      pool.deallocate(scratch, stream);
    });
    if (!executable) executable = instantiate(graph.get());
    cudaGraphExecUpdateResultInfo result{};
    check(cudaGraphExecUpdate(executable.get(), graph.get(), &result), "cudaGraphExecUpdate");
    launch(executable, stream);
    synchronize(stream);
  }
  const double seconds = load::seconds_each(start, steps);
  if (to_host(count, stream)[0] != 2 * steps) throw std::runtime_error("a step was lost");
  return {.seconds = seconds,
          .reserved_over_live = load::ratio(pool.stats().peak_reserved_bytes, bytes)};
}

}  // namespace

void run_graph(Report& report) {
  report.row("graph/every-step", 0, [] {
    return load::compare({{"gpubuf", [] { return capture_at_every_step(false); }},
                          {"gpubuf attached", [] { return capture_at_every_step(true); }}},
                         3);
  });
  report.row("graph/capture/small-first", 0, [] { return compare_captures(Shape::small_first); });
  report.row("graph/capture/large-first", 0, [] { return compare_captures(Shape::large_first); });
  report.row("graph/capture/forked", 0, [] { return compare_captures(Shape::forked); });
  report.row("graph/capture/kept", 0, [] { return compare_captures(Shape::kept); });
  report.row("graph/replay/kept", 0, [] { return compare_replays(Shape::kept); });
  report.row("graph/replay/one-stream", 0, [] { return compare_replays(Shape::large_first); });
  report.row("graph/replay/forked", 0, [] { return compare_replays(Shape::forked); });
}

}  // namespace bench

// Operations whose cost must not grow with how much else exists.
#include <stdexcept>
#include <thread>

#include "load/rows.hpp"
#include "load/trial.hpp"
#include "support/hold.hpp"

namespace bench::load {
namespace {

using Bytes = gpubuf::DeviceBuffer<std::byte>;

/// The work that the frees leave to the background is counted too.
Outcome time_pairs(const gpubuf::DevicePool& pool, const gpubuf::Stream& stream) {
  constexpr std::size_t pairs = 5000;
  Bytes(4 * kib, stream, pool).reset();
  wait_until_quiet();
  const double start = now();
  for (std::size_t i = 0; i < pairs; ++i) Bytes(4 * kib, stream, pool).reset();
  gpubuf::drain();
  return {seconds_each(start, pairs)};
}

/// Half of every 2 MiB is idle, so the pool stays over its bound and can give nothing back.
Outcome free_among_pages(std::size_t pages) {
  const auto stream = gpubuf::Stream::create();
  const gpubuf::DevicePool pool({.max_idle_bytes = 0});
  std::vector<Bytes> halves(2 * pages);
  for (Bytes& half : halves) half = {mib, stream, pool};
  for (std::size_t i = 0; i < halves.size(); i += 2) halves[i].reset();
  return time_pairs(pool, stream);
}

Outcome free_among_streams(std::size_t count) {
  const auto streams = create_streams(count);
  const gpubuf::DevicePool pool({.max_idle_bytes = 0});
  std::vector<Bytes> kept;
  for (const gpubuf::Stream& stream : streams) kept.emplace_back(kib, stream, pool);
  return time_pairs(pool, streams.front());
}

Outcome capture_among(std::size_t live_graphs) {
  constexpr std::size_t timed_graphs = 300;
  constexpr double set_up_seconds = 8;
  const auto stream = gpubuf::Stream::create();
  const gpubuf::DevicePool pool({.initial_bytes = 32 * mib});
  std::vector<RawGraph> graphs;
  graphs.reserve(live_graphs + timed_graphs);
  const auto add_graph = [&] {
    graphs.push_back(capture(stream, [&] {
      Bytes temporary(256, stream, pool);
      check(cudaMemsetAsync(temporary.data(), 1, temporary.size(), stream), "cudaMemsetAsync");
    }));
  };
  for (const double deadline = now() + set_up_seconds; graphs.size() < live_graphs; add_graph()) {
    if (now() > deadline) throw std::runtime_error("too slow to capture the live graphs");
  }
  const double start = now();
  for (std::size_t i = 0; i < timed_graphs; ++i) add_graph();
  return {seconds_each(start, timed_graphs)};
}

Outcome free_on_held_stream(const PoolKind& kind, std::size_t count) {
  constexpr std::size_t batch = 50;  // for each wait, of which a stream can queue only so many
  const auto home = gpubuf::Stream::create();
  const auto busy = gpubuf::Stream::create();
  const auto pool = kind.make(gpubuf::unlimited);
  const auto first = pool->allocate(256, home);  // so that setting the pool up is not timed
  const Hold hold(busy);
  std::vector<std::unique_ptr<Block>> blocks;

  const double start = now();
  for (std::size_t done = 0; done < count; done += batch) {
    while (blocks.size() < batch) blocks.push_back(pool->allocate(4 * kib, home));
    busy.wait(home);
    for (const auto& block : blocks) block->use_on(busy);
    blocks.clear();
  }
  return {seconds_each(start, count)};
}

Outcome idle_beside_releases(std::size_t count) {
  const auto stream = gpubuf::Stream::create();
  const std::shared_ptr<std::byte> owner = malloc_device(count);
  const Hold hold(stream);
  for (std::size_t i = 0; i < count; ++i)
    gpubuf::foreign(owner, owner.get() + i, 1, stream).reset();
  std::this_thread::sleep_for(50ms);  // for polling to slow down, if it does
  const Timing timing = timed([] { std::this_thread::sleep_for(200ms); });
  if (static_cast<std::size_t>(owner.use_count()) != count + 1) {
    throw std::runtime_error("the releases did not stay pending");
  }
  return {.seconds = timing.wall, .cpu = timing.cpu};
}

}  // namespace

std::vector<Result> frees_among_pages() {
  return compare(at_two_counts("gpubuf", 100, free_among_pages), 3);
}

std::vector<Result> frees_among_streams() {
  return compare(at_two_counts("gpubuf", 100, free_among_streams), 3);
}

std::vector<Result> capture_among_graphs() {
  return compare(at_two_counts("gpubuf", 2000, capture_among), 2);
}

std::vector<Result> frees_on_busy_stream() {
  const auto kinds = device_pools({"gpubuf", make_gpubuf_bare_pool});
  return compare(at_two_counts(kinds, 500, free_on_held_stream), 3);
}

std::vector<Result> pending_releases() {
  return compare(at_two_counts("gpubuf", 90, idle_beside_releases), 2);
}

}  // namespace bench::load

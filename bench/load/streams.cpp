// Many streams, of which few hold memory at any time.
#include <algorithm>
#include <random>

#include "load/rows.hpp"
#include "load/trial.hpp"

namespace bench::load {
namespace {

void write_to(Block& block, std::size_t bytes, cudaStream_t stream) {
  check(cudaMemsetAsync(block.data(), 1, bytes, stream), "cudaMemsetAsync");
}

Outcome serve_requests(const PoolKind& kind, const std::vector<gpubuf::Stream>& streams) {
  constexpr std::size_t temporary_bytes = 3 * mib;
  constexpr std::size_t result_bytes = kib;
  const auto pool = kind.make(gpubuf::unlimited);
  std::vector<std::unique_ptr<Block>> results;

  const double start = now();
  for (const gpubuf::Stream& stream : streams) {
    auto temporary = pool->allocate(temporary_bytes, stream);
    write_to(*temporary, temporary_bytes, stream);
    results.push_back(pool->allocate(result_bytes, stream));
    copy_on(stream, results.back()->data(), temporary->data(), result_bytes);
    temporary.reset();
    stream.synchronize();
  }
  return {.seconds = seconds_each(start, streams.size()),
          .reserved_over_live =
              ratio(pool->reserved().peak, temporary_bytes + streams.size() * result_bytes)};
}

Outcome take_turns(const PoolKind& kind, Turns turns) {
  const auto streams = create_streams(32);
  const std::size_t steps = 2 * streams.size();
  const auto pool = kind.make(gpubuf::unlimited);
  std::mt19937_64 random(7);
  std::size_t largest = 0;

  const double start = now();
  for (std::size_t step = 0; step < steps; ++step) {
    const gpubuf::Stream& stream = streams[step % streams.size()];
    if (turns == Turns::chained && step != 0) stream.wait(streams[(step - 1) % streams.size()]);
    const std::size_t bytes = (64 + random() % 193) * mib;
    largest = std::max(largest, bytes);
    auto temporary = pool->allocate(bytes, stream);
    write_to(*temporary, bytes, stream);
    launch_spin(stream, 500us);
    temporary.reset();
    if (turns == Turns::synchronized) stream.synchronize();
  }
  synchronize_device();
  return {.seconds = seconds_each(start, steps),
          .reserved_over_live = ratio(pool->reserved().peak, largest)};
}

}  // namespace

std::vector<Result> stream_per_request() {
  const auto streams = create_streams(1000);
  return compare(
      on_each(device_pools(), [&](const PoolKind& kind) { return serve_requests(kind, streams); }),
      2);
}

std::vector<Result> streams_in_turn(Turns turns) {
  return compare(
      on_each(device_pools(), [=](const PoolKind& kind) { return take_turns(kind, turns); }), 3);
}

}  // namespace bench::load

// What a long run leaves behind, in host memory and in addresses.
#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <new>
#include <stdexcept>

#include "load/rows.hpp"
#include "load/trial.hpp"
#include "support/footprint.hpp"

namespace bench::load {
namespace {

/// An eighth of what a process has.
constexpr double runaway_addresses = 16.0 * 1024 * gib;
/// A trial that is slow stops here, and reports what it has seen.
constexpr double longest_seconds = 1.5;

Outcome drop_pools_under_work(const PoolKind& kind) {
  constexpr std::size_t block_bytes = 32 * mib;
  constexpr std::size_t kernels_ahead = 9;  // one that runs, and 40 ms behind it
  const auto busy = gpubuf::Stream::create();
  const auto idle = gpubuf::Stream::create();
  std::deque<gpubuf::Event> queued;
  const double before = host_bytes_in_use();
  double most = before;
  std::size_t pools = 0;

  const double start = now();
  for (; pools < runaway_bytes / block_bytes && now() < start + longest_seconds; ++pools) {
    while (!queued.empty() && queued.front().ready()) queued.pop_front();
    while (queued.size() < kernels_ahead) {
      launch_spin(busy, 5ms);
      queued.push_back(busy.record());
    }
    const auto pool = kind.make(gpubuf::unlimited);
    const auto block = pool->allocate(block_bytes, idle);
    most = std::max(most, footprint().resident);
  }
  return {.seconds = seconds_each(start, pools), .host_bytes = most - before};
}

Outcome upload_small_blocks(const PoolKind& kind, std::size_t uploads) {
  using Message = std::array<std::uint64_t, 8>;
  const auto message = [](std::size_t i) { return Message{i, 1, 2, 3, 4, 5, 6, ~i}; };
  const auto stream = gpubuf::Stream::create();
  const DeviceMemory device = malloc_device(uploads * sizeof(Message));
  const auto pool = kind.make(gpubuf::unlimited);
  pool->allocate(256 * mib, stream).reset();
  stream.synchronize();
  const auto bookkeeping = [&] {
    return host_bytes_in_use() - static_cast<double>(pool->reserved().now);
  };
  const double before = bookkeeping();

  const double start = now();
  for (std::size_t i = 0; i < uploads; ++i) {
    const auto source = pool->allocate(sizeof(Message), stream);
    new (source->data()) Message(message(i));
    source->use_on(stream);
    copy_on(stream, device.get() + i * sizeof(Message), source->data(), sizeof(Message));
  }
  synchronize(stream);
  const double seconds = seconds_each(start, uploads);
  const double grown = std::max(bookkeeping() - before, 0.0);

  std::vector<Message> arrived(uploads);
  copy_and_wait(arrived.data(), device.get(), uploads * sizeof(Message), cudaMemcpyDeviceToHost);
  for (std::size_t i = 0; i < uploads; ++i) {
    if (arrived[i] != message(i)) throw std::runtime_error("an upload gave wrong bytes");
  }
  return {.seconds = seconds, .host_bytes = grown};
}

Outcome keep_small_pools(const PoolKind& kind) {
  const auto stream = gpubuf::Stream::create();
  std::vector<std::unique_ptr<Pool>> pools;
  std::vector<std::unique_ptr<Block>> blocks;
  const double before = footprint().addresses;
  double taken = 0;

  const double start = now();
  while (pools.size() < 500 && taken < runaway_addresses) {
    blocks.push_back(pools.emplace_back(kind.make(gpubuf::unlimited))->allocate(256, stream));
    taken = std::max(taken, footprint().addresses - before);
  }
  return {.seconds = seconds_each(start, pools.size()), .address_bytes = taken};
}

Outcome fill_streams_in_turn(std::size_t stream_count) {
  const auto streams = create_streams(stream_count);
  const gpubuf::DevicePool pool;
  std::vector<gpubuf::DeviceBuffer<std::byte>> blocks(100'000);
  const double before = host_bytes_in_use();

  const double start = now();
  for (const gpubuf::Stream& stream : streams) {
    for (auto& block : blocks) block = {256, stream, pool};
    for (auto& block : blocks) block.reset();
    stream.synchronize();
  }
  const double seconds = seconds_each(start, streams.size() * blocks.size());
  pool.trim();
  return {.seconds = seconds, .host_bytes = std::max(host_bytes_in_use() - before, 0.0)};
}

}  // namespace

std::vector<Result> dead_pinned_pools() {
  return compare(on_each(pinned_pools(), drop_pools_under_work), 1);
}

std::vector<Result> small_uploads() {
  return compare(at_two_counts(pinned_pools(), 15'000, upload_small_blocks), 1);
}

std::vector<Result> small_pools() {
  return compare(on_each({our_pool, driver_pool}, keep_small_pools), 1);
}

std::vector<Result> blocks_on_many_streams() {
  return compare({{"gpubuf 1 stream", [] { return fill_streams_in_turn(1); }},
                  {"gpubuf 50 streams", [] { return fill_streams_in_turn(50); }}},
                 1);
}

}  // namespace bench::load

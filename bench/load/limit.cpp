// Requests that fit, in a pool or a device that is full of pending frees.
#include <atomic>
#include <new>
#include <random>
#include <stdexcept>

#include "load/rows.hpp"
#include "load/trial.hpp"
#include "support/budget.hpp"
#include "support/crew.hpp"

namespace bench::load {
namespace {

Outcome share_a_limit(const PoolKind& kind) {
  constexpr std::size_t limit = gib;
  constexpr double seconds = 0.3;
  Crew crew(8);
  const auto streams = create_streams(crew.size());
  const auto pool = kind.make(limit);
  Budget budget(limit / 2);
  std::atomic<std::size_t> requests = 0;
  std::atomic<unsigned> refusals = 0;

  const double start = now();
  crew.run([&](unsigned member) {
    const gpubuf::Stream& stream = streams[member];
    std::mt19937_64 random(member);
    std::uniform_int_distribution<std::size_t> size(mib, limit / 4);
    for (std::size_t step = 1; step == 1 || now() < start + seconds; ++step, ++requests) {
      try {
        const std::size_t bytes = size(random);
        const Budget::Lease lease = budget.take(bytes);
        const auto temporary = pool->allocate(bytes, stream);
        launch_spin(stream, 200us);
      } catch (const std::bad_alloc&) {
        ++refusals;
      }
      if (step % 4 == 0) stream.synchronize();
    }
    stream.synchronize();
  });
  return {.seconds = seconds_each(start, requests) * crew.size(),
          .reserved_over_live = ratio(pool->reserved().peak, limit / 2),
          .out_of_memory = refusals.load()};
}

/// The device has room for one such block, and not for two.
constexpr std::size_t contested_bytes = gib;
constexpr std::size_t room_bytes = contested_bytes * 7 / 4;

Outcome follow_another_pool(const PoolKind& kind) {
  const auto streams = create_streams(2);
  const auto first = kind.make(gpubuf::unlimited);
  const auto second = kind.make(gpubuf::unlimited);
  auto block = first->allocate(contested_bytes, streams[0]);
  launch_spin(streams[0], 200ms);
  block.reset();

  const double start = now();
  block = second->allocate(contested_bytes, streams[1]);
  streams[1].synchronize();
  return {now() - start};
}

}  // namespace

std::vector<Result> threads_at_limit() {
  return compare(on_each(device_pools(), share_a_limit), 2);
}

std::vector<Result> full_device() {
  launch_spin(nullptr, 0ns);  // loading it takes device memory
  wait_until_quiet();
  gpubuf::DevicePool::default_pool().trim();
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  check(cudaMemGetInfo(&free_bytes, &total_bytes), "cudaMemGetInfo");
  if (free_bytes <= room_bytes) throw std::runtime_error("the card has too little free memory");
  const DeviceMemory ballast = malloc_device(free_bytes - room_bytes);
  // One round, so that ours never meets memory that a destroyed driver pool has yet to give back.
  return compare(on_each({our_pool, driver_pool}, follow_another_pool), 1);
}

}  // namespace bench::load

// A large request, while other threads keep the pool's memory in flight.
#include <fmt/format.h>

#include <array>
#include <atomic>
#include <cstring>
#include <new>
#include <numeric>
#include <random>
#include <stdexcept>
#include <thread>
#include <utility>

#include "load/rows.hpp"
#include "load/trial.hpp"
#include "support/budget.hpp"
#include "support/crew.hpp"

namespace bench::load {
namespace {

constexpr std::chrono::duration<double> head_start = 100ms;
/// The other threads stop after this, so that a request that starves still ends.
constexpr double patience_seconds = 1;

using Step = std::function<void(const gpubuf::Stream&, std::mt19937_64&)>;

/// Each of `threads` repeats `step`, and stays a step ahead of its stream, which is so never idle.
Outcome ask_beside(Pool& pool, std::size_t bytes, unsigned threads, const Step& step) {
  Crew crew(threads + 1);
  const auto streams = create_streams(crew.size());
  std::atomic<double> stop_at = now() + head_start.count() + patience_seconds;
  std::atomic<unsigned> refusals = 0;
  double waited = 0;

  const auto ask = [&](const gpubuf::Stream& stream) {
    std::this_thread::sleep_for(head_start);
    const double start = now();
    stop_at = start + patience_seconds;
    const auto block = pool.allocate(bytes, stream);
    stream.synchronize();
    waited = now() - start;
    stop_at = 0;
  };
  const auto keep_busy = [&](const gpubuf::Stream& stream, std::mt19937_64 random) {
    for (gpubuf::Event last; now() < stop_at;) {
      try {
        step(stream, random);
      } catch (const std::bad_alloc&) {
        ++refusals;
      }
      std::exchange(last, stream.record()).synchronize();
    }
    stream.synchronize();
  };
  crew.run([&](unsigned member) {
    return member == 0 ? ask(streams[0]) : keep_busy(streams[member], std::mt19937_64(member));
  });
  if (waited >= patience_seconds) {
    throw std::runtime_error(
        fmt::format("starved: not served until the others stopped, after {} s", patience_seconds));
  }
  return {.seconds = waited, .out_of_memory = refusals.load()};
}

Outcome starve_on_device(const PoolKind& kind) {
  const auto pool = kind.make(gib);
  Budget budget(320 * mib);  // so the large request always fits beside what is live
  return ask_beside(
      *pool, 600 * mib, 6, [&](const gpubuf::Stream& stream, std::mt19937_64& random) {
        std::array<std::size_t, 4> sizes{};
        for (std::size_t& bytes : sizes) bytes = (8 + random() % 33) * mib;
        const Budget::Lease lease = budget.take(std::reduce(sizes.begin(), sizes.end()));
        std::vector<std::unique_ptr<Block>> temporaries;
        for (const std::size_t bytes : sizes) temporaries.push_back(pool->allocate(bytes, stream));
        launch_spin(stream, 5ms);
      });
}

Outcome starve_on_host(const PoolKind& kind) {
  constexpr std::size_t upload_bytes = 4 * kib;
  const DeviceMemory device = malloc_device(upload_bytes);
  const auto home = gpubuf::Stream::create();
  const auto pool = kind.make(64 * mib);
  {
    std::array<std::unique_ptr<Block>, 14> unused;
    for (auto& block : unused) block = pool->allocate(4 * mib, home);
  }
  home.synchronize();
  return ask_beside(*pool, 32 * mib, 1, [&](const gpubuf::Stream& stream, std::mt19937_64&) {
    const auto source = pool->allocate(upload_bytes, stream);
    std::memset(source->data(), 1, upload_bytes);
    source->use_on(stream);
    launch_spin(stream, 200us);
    copy_on(stream, device.get(), source->data(), upload_bytes);
  });
}

}  // namespace

std::vector<Result> device_starvation() {
  return compare(on_each(device_pools(), starve_on_device), 3);
}

std::vector<Result> pinned_starvation() {
  return compare(on_each(pinned_pools(), starve_on_host), 3);
}

}  // namespace bench::load

// The pinned pool, with sizes that do not repeat and with many threads.
#include "load/rows.hpp"
#include "load/trial.hpp"
#include "support/crew.hpp"

namespace bench::load {
namespace {

Outcome grow_by_steps(const PoolKind& kind) {
  const auto stream = gpubuf::Stream::create();
  const auto pool = kind.make(gpubuf::unlimited);
  std::size_t steps = 0;
  const double start = now();
  while (steps < 200 && pool->reserved().now < runaway_bytes) {
    pool->allocate(++steps * mib, stream).reset();
    stream.synchronize();
  }
  return {.seconds = seconds_each(start, steps),
          .reserved_over_live = ratio(pool->reserved().peak, steps * mib)};
}

Outcome ask_past_small_block(const PoolKind& kind) {
  constexpr std::size_t large_bytes = 130 * mib;
  const auto stream = gpubuf::Stream::create();
  const auto pool = kind.make(256 * mib);
  pool->allocate(128 * mib, stream).reset();
  stream.synchronize();
  const auto small = pool->allocate(4, stream);

  const double start = now();
  const auto large = pool->allocate(large_bytes, stream);
  return {.seconds = now() - start,
          .reserved_over_live = ratio(pool->reserved().peak, large_bytes)};
}

Contender warm_pairs(const char* name, Crew& crew, const gpubuf::PinnedPool& pool) {
  return {name, [&](std::size_t count) {
            return crew.run([&](unsigned) {
              for (std::size_t i = 0; i < count; ++i) {
                const auto buffer = gpubuf::PinnedBuffer<std::byte>::uninitialized(4 * kib, pool);
              }
            });
          }};
}

}  // namespace

std::vector<Result> growing_pinned_sizes() {
  return compare(on_each(pinned_pools(), grow_by_steps), 1);
}

std::vector<Result> small_block_in_large_region() {
  return compare(on_each(pinned_pools(), ask_past_small_block), 3);
}

std::vector<Result> pinned_threads() {
  const gpubuf::PinnedPool pool({.all_uses_announced = true});
  Crew one(1);
  Crew eight(8);
  return measure(
      {warm_pairs("gpubuf 1 thread", one, pool), warm_pairs("gpubuf 8 threads", eight, pool)},
      {.warm_up = 2, .sample_seconds = 3e-3});
}

}  // namespace bench::load

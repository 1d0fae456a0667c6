// What one thread's use of a pool may do to other threads.
#include <gpubuf/graph.hpp>
#include <gpubuf/snapshot.hpp>
#include <random>

#include "lifetime/helpers.hpp"

namespace gpubuf::test::lifetime {
namespace {

using Bytes = DeviceBuffer<std::byte>;

TEST_CASE("threads capture on their own streams while another trims and allocates") {
  const DevicePool pool({.max_bytes = GENERATE(96 * mib, unlimited)});
  const bool is_plain = GENERATE(false, true);
  std::atomic<int> working = 4;
  const auto work = [&](unsigned seed) {
    const std::shared_ptr<void> done(nullptr, [&](void*) { --working; });
    const Stream stream = Stream::create({.non_blocking = true});
    confine_to_this_thread(stream);
    DeviceBuffer<int> result(count, stream);
    std::mt19937 random(seed);
    bool all_right = true;
    for (int round = 0; round < (simulated() ? 30 : 300); ++round) {
      Bytes(1 + random() % (8 * mib), stream, pool).reset();
      const auto body = [&] { copy_async(filled(round, stream, Pooled(pool)), result, stream); };
      is_plain ? test::Graph(stream, body, cudaStreamCaptureModeThreadLocal).launch(stream)
               : gpubuf::Graph::capture(stream, body).launch(stream);
      all_right &= all_are(to_host(result, stream), round);
    }
    return all_right;
  };
  std::vector<std::future<bool>> threads;
  for (unsigned i = 0; i < 4; ++i) threads.push_back(std::async(std::launch::async, work, i));
  const Stream own = Stream::create({.non_blocking = true});
  while (working.load() != 0) {
    pool.trim();
    Bytes(32 * mib, own, pool).reset();
    drain();
  }
  for (auto& thread : threads) CHECK(thread.get());
}

TEST_CASE("a pool at its limit hurries no free that cannot help it") {
  const Stream stream = Stream::create();
  const Stream held = Stream::create();
  const DevicePool pool({.max_bytes = 8 * mib});
  auto kept = std::make_optional<Bytes>(8 * mib, stream, pool);
  Owner<Managed> managed(count, stream);
  const Hold hold(held);
  managed.reset();
  on_out_of_memory(pool,
                   [&](std::size_t) { return std::exchange(kept, std::nullopt).has_value(); });
  CHECK(Bytes(8 * mib, stream, pool).size() == 8 * mib);
  // A cudaFree that waited for the held stream would hold this up too.
  CHECK(all_are(to_host(filled(marker, stream, Pooled()), stream), marker));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("a pinned pool that is never over half of its limit refuses nothing") {
  const PinnedPool pool({.max_bytes = 128 * mib, .all_uses_announced = GENERATE(false, true)});
  std::mt19937 random(GENERATE(1U, 2U));
  std::vector<PinnedBuffer<char>> live;
  for (int i = 0; i < 150; ++i) {
    const std::size_t bytes = mib + random() % (32 * mib);
    while (pool.stats().live_bytes + bytes > 64 * mib)
      live.erase(live.begin() + static_cast<std::ptrdiff_t>(random() % live.size()));
    REQUIRE_NOTHROW(live.push_back(PinnedBuffer<char>::uninitialized(bytes, pool)));
  }
}

}  // namespace
}  // namespace gpubuf::test::lifetime

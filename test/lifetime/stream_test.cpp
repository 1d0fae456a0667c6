// Streams that die, whose handles come back, or that mean something else on another thread.
#include <deque>
#include <mutex>
#include <numeric>
#include <optional>

#include "helpers.hpp"
#include "support/sanitizer.hpp"

namespace gpubuf::test::lifetime {

TEMPLATE_LIST_TEST_CASE("a buffer keeps a counted stream alive", "[lifetime]", AllPolicies) {
  const Stream other = Stream::create();
  const auto policy = make_policy<TestType>();
  const bool adopts = GENERATE(false, true);
  auto buffer =
      filled(original, adopts ? Stream::adopt(RawStream().release()) : Stream::create(), policy);
  const RawStream successor;
  CHECK(buffer.stream().get() != successor.get());
  buffer.resize(2 * count);
  CHECK(all_are(to_host(buffer.subview(0, count), other), original));
}

TEMPLATE_LIST_TEST_CASE("a raw stream may be destroyed right after a copy on it", "[lifetime]",
                        AllPolicies) {
  skip_under_sanitizer("destroying a stream waits for it");
  const Stream home = Stream::create();
  const auto policy = make_policy<TestType>();
  auto buffer = filled(original, home, policy);
  PinnedVector<int> seen(count);
  RawStream raw;
  Hold hold(raw.get());
  copy_async(buffer, seen, raw);
  const Event copied = Stream(raw).record();
  raw.destroy();

  free_under<TestType>(hold, [&] { buffer.reset(); });
  const auto next = filled(marker, home, policy);
  let_run(home);
  hold.release();
  copied.synchronize();
  CHECK(all_are(seen, original));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("memory comes back from streams that were destroyed after their last buffer",
          "[lifetime]") {
  const DevicePool pool;
  const PinnedPool pinned;
  const auto work_on = [&](const Stream& stream) {
    const auto first = to_device_async(PinnedVector<int>(count, original, pinned), stream, pool);
    first.clone().reset();
    return stream.record();
  };
  work_on(RawStream()).synchronize();
  work_on(Stream::create()).synchronize();
  CHECK(after_drain([&] {
    pool.trim();
    pinned.trim();
    return pool.stats().reserved_bytes + pinned.stats().reserved_bytes == 0;
  }));
}

TEMPLATE_LIST_TEST_CASE("a new stream with a dead stream's handle does not inherit its memory",
                        "[lifetime]", NonBlockingPolicies) {
  skip_under_sanitizer("destroying a stream waits for it");
  const auto policy = make_policy<TestType>();
  PinnedVector<int> seen(count);
  RawStream dead;
  auto buffer = filled(original, dead, policy);
  Hold hold(dead.get());
  copy_async(buffer, seen, dead);
  buffer.reset();
  const Event copied = Stream(dead).record();
  const cudaStream_t handle = dead.get();
  dead.destroy();

  const RawStream successor;
  if (simulated()) REQUIRE(successor.get() == handle);
  const auto next = filled(marker, successor, policy);
  let_run(successor);
  hold.release();
  copied.synchronize();
  CHECK(all_are(seen, original));
  CHECK(all_are(to_host(next, successor), marker));
}

TEST_CASE("a new stream with a dead user's handle waits for the memory, and protects it, anew",
          "[lifetime]") {
  skip_under_sanitizer("destroying a stream waits for it");
  const Stream home = Stream::create();
  const Pooled pool = DevicePool();
  auto buffer = filled(original, home, pool);
  PinnedVector<int> early(count);
  PinnedVector<int> late(count);
  RawStream dead;
  Hold hold(dead.get());
  copy_async(buffer, early, dead);
  const Event copied = Stream(dead).record();
  dead.destroy();

  const RawStream successor;
  copy_async(buffer, late, successor);
  buffer.reset();
  const auto next = filled(marker, home, pool);
  let_run(home);
  hold.release();
  copied.synchronize();
  Stream(successor).synchronize();
  CHECK(all_are(early, original));
  CHECK(all_are(late, original));
}

TEMPLATE_LIST_TEST_CASE("a buffer on one thread's default stream may be freed on another's",
                        "[lifetime]", NonBlockingPolicies) {
  const auto policy = make_policy<TestType>();
  PinnedVector<int> seen(count);
  const bool maker_ends = GENERATE(false, true);
  Owner<TestType> buffer;
  std::optional<Hold> hold;
  Event copied;
  std::promise<void> made;
  std::promise<void> may_end;
  // A thread's end may wait for its stream, so that stream is held only while the thread lives.
  auto maker = std::async(std::launch::async, [&, wait = may_end.get_future()] {
    buffer = filled(original, cudaStreamPerThread, policy);
    if (!maker_ends) hold.emplace(cudaStreamPerThread);
    copy_async(buffer, seen, cudaStreamPerThread);
    copied = Stream::per_thread().record();
    made.set_value();
    if (!maker_ends) wait.wait_for(std::chrono::seconds(10));
  });
  REQUIRE(made.get_future().wait_for(std::chrono::seconds(10)) == std::future_status::ready);
  if (maker_ends) maker.wait();

  buffer.reset();
  // The trim may wait for the held stream, and hold up this thread's calls meanwhile.
  std::jthread releaser = hold ? release_soon(*hold) : std::jthread();
  auto trimmer = std::async(std::launch::async, [&] {
    if constexpr (std::same_as<TestType, Pooled>) policy.pool()->trim();
  });
  const auto next = filled(marker, cudaStreamPerThread, policy);
  let_run(cudaStreamPerThread);
  releaser = {};
  trimmer.get();
  may_end.set_value();
  maker.get();
  copied.synchronize();
  CHECK(all_are(seen, original));
  CHECK(all_are(to_host(next, cudaStreamPerThread), marker));
}

TEST_CASE("synchronize on a per-thread stream waits for what other threads queued on it",
          "[lifetime]") {
  const Stream mine = Stream::per_thread();
  PinnedVector<int> seen(count);
  const Pooled pool = DevicePool();
  Hold hold(cudaStreamLegacy);
  on_new_thread([&] { copy_async(filled(original, mine, pool), seen, mine); });
  const std::jthread releasing([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    hold.release();
  });
  mine.synchronize();
  CHECK(all_are(seen, original));
}

TEST_CASE("reserved memory levels off over 10,000 short-lived streams", "[lifetime]") {
  const DevicePool pool({.max_bytes = 2 * gib});
  for (int i = 0; i < 10'000; ++i) {
    const RawStream raw;
    const Stream stream = i % 2 == 0 ? Stream::create() : Stream(raw);
    DeviceBuffer<int> buffer(64 * kib, stream, pool);
    fill_bytes_async(buffer.subview(0, 1), 0, stream);
  }
  CHECK(pool.stats().live_bytes == 0);
  CHECK(pool.stats().peak_reserved_bytes <= 512 * mib);
}

TEST_CASE("reserved memory levels off while one thread allocates and another frees", "[lifetime]") {
  constexpr int total = 4000;
  const DevicePool pool({.max_bytes = 2 * gib});
  const Stream freer_stream = Stream::create();
  std::mutex mutex;
  std::deque<DeviceBuffer<int>> queue;
  const auto has_room = [&] {
    const std::scoped_lock lock(mutex);
    return queue.size() < 32;
  };
  auto maker = std::async(std::launch::async, [&] {
    const Stream stream = Stream::create();
    for (int i = 0; i < total && eventually(has_room); ++i) {
      DeviceBuffer<int> buffer(64 * kib, stream, pool);
      fill_async(buffer.subview(0, 1), i, stream);
      const std::scoped_lock lock(mutex);
      queue.push_back(std::move(buffer));
    }
  });

  PinnedVector<int> seen(total);
  int taken = 0;
  DeviceBuffer<int> buffer;
  const auto take = [&] {
    const std::scoped_lock lock(mutex);
    if (queue.empty()) return false;
    buffer = std::move(queue.front());
    queue.pop_front();
    return true;
  };
  for (; taken < total && eventually(take); ++taken) {
    copy_async(buffer.subview(0, 1), std::span(seen.data() + taken, 1), freer_stream);
    buffer.reset();
  }
  maker.get();
  freer_stream.synchronize();
  REQUIRE(taken == total);
  std::vector<int> expected(total);
  std::iota(expected.begin(), expected.end(), 0);
  CHECK(std::ranges::equal(seen, expected));
  CHECK(pool.stats().peak_reserved_bytes <= 64 * mib);
}

}  // namespace gpubuf::test::lifetime

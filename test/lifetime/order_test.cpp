// Device memory is not used before it is ready, and not reused under work on other streams.
#include "helpers.hpp"

namespace gpubuf::test::lifetime {
namespace {

// A buffer on stream A, and a held stream B whose work must find the buffer's original values.
template <AllocationPolicy Policy>
struct TwoStreams {
  TwoStreams() { a.synchronize(); }

  // Frees the memory, and writes all over its next owner before B may go on.
  void check_free(std::invocable auto free) {
    free_under<Policy>(hold, free);
    const auto next = filled(marker, a, policy);
    let_run(a);
    hold.release();
    b.synchronize();
    CHECK(all_are(to_host(next, a), marker));
    CHECK_FALSE(hold.timed_out());
  }

  Stream a = Stream::create();
  Stream b = Stream::create();
  Policy policy = make_policy<Policy>();
  Owner<Policy> buffer = filled(original, a, policy);
  PinnedVector<int> seen = PinnedVector<int>(count);
  Hold hold{b};
};

}  // namespace

TEMPLATE_LIST_TEST_CASE("a free waits for a download on another stream", "[lifetime]",
                        AllPolicies) {
  TwoStreams<TestType> t;
  const DeviceView<int> view = t.buffer;
  std::function<void()> free = [&] { t.buffer.reset(); };
  Owner<TestType> moved;
  SharedBuffer<int> slice;

  SECTION("of the whole") { copy_async(t.buffer, t.seen, t.b); }
  SECTION("of a subview") {
    t.seen.resize(100);
    copy_async(view.subview(7).subview(1, 100), t.seen, t.b);
  }
  SECTION("of rows") { copy_2d_async(t.buffer, 64, t.seen, 64, 64, count / 64, t.b); }
  SECTION("in a batch") {
    CopyBatch batch;
    batch.add(view, t.seen);
    batch.submit(t.b);
  }
  SECTION("through a view that is older than a move") {
    moved = std::move(t.buffer);
    copy_async(view, t.seen, t.b);
    free = [&] { moved.reset(); };
  }
  SECTION("through a view that is older than share") {
    slice = std::move(t.buffer).share().slice(1);
    copy_async(view, t.seen, t.b);
    free = [&] { slice.reset(); };
  }
  SECTION("with the free on another thread") {
    copy_async(view, t.seen, t.b);
    free = [&] { on_new_thread([&] { t.buffer.reset(); }); };
  }
  SECTION("that use_on announced") {
    view.use_on(t.b);
    REQUIRE_CUDA(
        cudaMemcpyAsync(t.seen.data(), view.data(), view.size_bytes(), cudaMemcpyDefault, t.b));
    if (GENERATE(false, true)) view.done_on(t.b);
  }
  t.check_free(free);
  CHECK(all_are(t.seen, original));
}

TEMPLATE_LIST_TEST_CASE("a fill on another stream does not land in the memory's next owner",
                        "[lifetime]", AllPolicies) {
  TwoStreams<TestType> t;
  fill_async(t.buffer, 3, t.b);
  SECTION("after a reset") {
    t.check_free([&] { t.buffer.reset(); });
  }
  SECTION("after an assignment") {
    t.check_free([&] { t.buffer = Owner<TestType>(count, t.a, t.policy); });
  }
}

TEMPLATE_LIST_TEST_CASE("resize and clone keep a fill that is pending on another stream",
                        "[lifetime]", AllPolicies) {
  TwoStreams<TestType> t;
  fill_async(t.buffer, 3, t.b);
  // The host may read managed memory next, so there the copy is waited for.
  const auto releaser = std::same_as<TestType, Managed> ? release_soon(t.hold) : std::jthread();
  SECTION("resize") {
    t.check_free([&] { t.buffer.resize(2 * count); });
  }
  SECTION("clone") {
    t.check_free([&] { t.buffer = t.buffer.clone(); });
  }
  CHECK(all_are(to_host(t.buffer.subview(0, count), t.a), 3));
}

TEMPLATE_LIST_TEST_CASE("release leaves memory that can be freed in the home stream's order",
                        "[lifetime]", AdoptingPolicies) {
  TwoStreams<TestType> t;
  copy_async(t.buffer, t.seen, t.b);
  t.check_free([&] { t.policy.deallocate(t.buffer.release(), count * sizeof(int), t.a); });
  CHECK(all_are(t.seen, original));
}

TEMPLATE_LIST_TEST_CASE("another stream waits until the memory's last owner is done with it",
                        "[lifetime]", NonBlockingPolicies) {
  const Stream a = Stream::create();
  const Stream b = Stream::create();
  const auto policy = make_policy<TestType>();
  auto buffer = filled(original, a, policy);
  PinnedVector<int> seen(count);
  Hold hold(a);
  copy_async(buffer, seen, a);
  buffer.reset();

  buffer = {count, a, policy};
  fill_async(buffer, marker, b);
  let_run(b);
  hold.release();
  a.synchronize();
  CHECK(all_are(seen, original));
  CHECK(all_are(to_host(buffer, b), marker));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("done_on lets the free go ahead of the stream's later work", "[lifetime]") {
  const Stream a = Stream::create();
  const Stream b = Stream::create();
  DeviceBuffer<int> buffer(count, a, DevicePool());
  buffer.use_on(b);
  buffer.done_on(b);
  const Hold hold(b);
  buffer.reset();
  a.synchronize();
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("a block that is freed on a held stream neither goes to another nor makes it wait",
          "[lifetime]") {
  const Stream a = Stream::create();
  const Stream b = Stream::create();
  const Pooled pool = DevicePool();
  auto buffer = filled(original, a, pool);
  PinnedVector<int> seen(count);
  Hold hold(a);
  copy_async(buffer, seen, a);
  buffer.reset();

  std::jthread releaser;
  if (GENERATE(false, true)) {
    releaser = release_soon(hold);  // the stream has no mark, so trim waits for the device
    pool.pool()->trim();
  }
  CHECK(all_are(to_host(filled(marker, b, pool), b), marker));
  hold.release();
  a.synchronize();
  CHECK(all_are(seen, original));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("protection costs no memory while both streams are held", "[lifetime]") {
  const Stream a = Stream::create();
  const Stream b = Stream::create();
  const DevicePool pool({.max_bytes = gib});
  const Hold hold_a(a);
  const Hold hold_b(b);
  for (int round = 0; round < 200; ++round) DeviceBuffer<std::byte>(64 * mib, a, pool).use_on(b);
  CHECK(pool.stats().peak_reserved_bytes <= 3 * 64 * mib);
  CHECK_FALSE(hold_a.timed_out());
}

TEST_CASE("a foreign owner is released once, after its last copy and its work", "[lifetime]") {
  const Stream a = Stream::create();
  const Stream b = Stream::create();
  const auto releases = std::make_shared<std::atomic<int>>();
  SharedBuffer<int> shared = counted_foreign(a, releases);
  fill_async(shared, original, a);
  SharedBuffer<int> slice = shared.slice(0);
  shared.reset();
  drain();
  REQUIRE(*releases == 0);

  PinnedVector<int> seen(count);
  const Stream& user = GENERATE(false, true) ? a : b;
  Hold hold(user);
  copy_async(slice, seen, user);
  slice.reset();
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  CHECK(*releases == 0);

  hold.release();
  SECTION("on its own") {
    CHECK(eventually([&] { return *releases != 0; }));
  }
  SECTION("by the end of drain") { drain(); }
  CHECK(*releases == 1);
  CHECK(all_are(seen, original));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("a held stream delays the release of no other foreign owner", "[lifetime]") {
  const Stream held = Stream::create();
  const auto late = std::make_shared<std::atomic<int>>();
  const auto early = std::make_shared<std::atomic<int>>();
  SharedBuffer<int> first = counted_foreign(held, late);
  SharedBuffer<int> second = counted_foreign(Stream::create(), early);
  const Hold hold(held);
  first.reset();
  // Unpinning waits for the whole device. On a GPU it may hold up every other call meanwhile.
  if (simulated()) PinnedBuffer<int>::zeroed(count, PinnedPool()).reset();
  second.reset();
  CHECK(eventually([&] { return *early == 1; }));
  CHECK(*late == 0);
}

TEST_CASE("a foreign owner's release may use the library, but not drain", "[lifetime]") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  const auto inner_releases = std::make_shared<std::atomic<int>>();
  std::atomic<bool> refused = false;
  DeviceBuffer<int> memory(count, stream, pool);
  const auto release = [&](int*) {
    DeviceBuffer<int>(count, stream, pool).reset();
    counted_foreign(stream, inner_releases).reset();
    try {
      drain();
    } catch (const std::invalid_argument&) {
      refused = true;
    }
  };
  foreign(std::shared_ptr<int>(memory.data(), release), memory.data(), count, stream).reset();
  drain();
  CHECK(refused);
  CHECK(*inner_releases == 1);
}

}  // namespace gpubuf::test::lifetime

// What is right with cudaMemcpy, cudaFree and a std::vector is right with a buffer.
#include <gpubuf/memory_resource.hpp>

#include "lifetime/helpers.hpp"
#include "support/messages.hpp"

namespace gpubuf::test::lifetime {
namespace {

TEST_CASE("a pinned source may be refilled once to_device or append has returned") {
  const Stream stream = Stream::create();
  PinnedVector<int> source(count, original);
  DeviceBuffer<int> x;
  Owner<Growable> list(0, stream);
  const bool appends = GENERATE(false, true);
  {
    Hold hold(stream);
    const auto releaser = release_soon(hold);
    appends ? append(list, source, stream) : void(x = to_device(source, stream));
    std::ranges::fill(source, marker);
  }
  CHECK(all_are(to_host(appends ? list.view() : x.view(), stream), original));
}

TEST_CASE("to_device reads a pinned source after the stream has written it") {
  const Stream stream = Stream::create();
  const auto first = filled(original, stream, Pooled());
  PinnedVector<int> between(count, marker);
  Hold hold(stream);
  const auto releaser = release_soon(hold);
  REQUIRE_CUDA(
      cudaMemcpyAsync(between.data(), first.data(), first.size_bytes(), cudaMemcpyDefault, stream));
  CHECK(all_are(to_host(to_device(between, stream), stream), original));
}

TEST_CASE("to_device_async does not wait, and reads a pinned source in stream order") {
  const Stream stream = Stream::create();
  const DevicePool pool({.initial_bytes = 2 * mib});
  PinnedVector<int> source(count, marker);
  Hold hold(stream);
  const DeviceBuffer<int> x = to_device_async(source, stream, pool);
  CHECK_FALSE(hold.timed_out());
  std::ranges::fill(source, original);
  hold.release();
  CHECK(all_are(to_host(x, stream), original));
}

/// Writes the end of `x` on a held stream that was announced before `resize`, and drops it.
template <AllocationPolicy Policy>
void check_stays_announced(Owner<Policy> x, std::size_t size, const Policy& policy) {
  const Stream home = x.stream();
  const Stream other = Stream::create();
  x.use_on(other);
  x.resize(size);
  Hold hold(other);
  REQUIRE_CUDA(cudaMemsetAsync(x.data(), 0, x.size_bytes(), other));
  free_under<Policy>(hold, [&] { x.reset(); });
  Owner<Policy> next(size, home, policy);
  fill_async(next, marker, home);
  let_run(home);
  hold.release();
  other.synchronize();
  CHECK(all_are(to_host(next, home), marker));
}

TEMPLATE_LIST_TEST_CASE("an announcement outlasts resize", "", AllPolicies) {
  const auto policy = make_policy<TestType>();
  const Stream home = Stream::create();
  const auto [from, to] = GENERATE(table<std::size_t, std::size_t>(
      {{count, count - 100}, {count, count + 100}, {count, mib}, {0, count}}));
  check_stays_announced(Owner<TestType>(from, home, policy), to, policy);
}

TEST_CASE("an announcement outlasts a resize that moves pages") {
  const DevicePool pool({.max_bytes = 64 * mib, .backing = Backing::virtual_memory});
  const Stream home = Stream::create();
  DeviceBuffer<int> x(8 * mib, home, pool);
  const DeviceBuffer<int> above(mib, home, pool);
  check_stays_announced(std::move(x), 10 * mib, Pooled(pool));
}

TEST_CASE("an announcement outlasts a policy's own try_resize") {
  struct Roomy {
    [[nodiscard]] void* allocate(std::size_t, const Stream& stream) const {
      return pool.allocate(mib, stream);
    }
    void deallocate(void* data, std::size_t, const Stream& stream) const noexcept {
      pool.deallocate(data, mib, stream);
    }
    static bool try_resize(void*, std::size_t, std::size_t, const Stream&) { return true; }
    DevicePool pool;
  };
  const Roomy policy;
  check_stays_announced(Owner<Roomy>(count, Stream::create(), policy), 2 * count, policy);
}

TEMPLATE_LIST_TEST_CASE("an announced stream sees the elements that resize has copied", "",
                        NonBlockingPolicies) {
  const Stream home = Stream::create();
  const Stream other = Stream::create();
  const auto policy = make_policy<TestType>();
  PinnedVector<int> seen(count);
  auto x = filled(original, home, policy);
  const auto neighbour = filled(marker, home, policy);
  x.use_on(other);
  Hold hold(home);
  x.resize(4 * count);
  REQUIRE_CUDA(cudaMemcpyAsync(seen.data(), x.data(), count * 4, cudaMemcpyDefault, other));
  let_run(other);
  hold.release();
  other.synchronize();
  CHECK(all_are(seen, original));
}

TEMPLATE_LIST_TEST_CASE("resize refuses a buffer that has no home", "", AllPolicies) {
  Owner<TestType> x;
  SECTION("made by default") {}
  SECTION("after reset") {
    x = Owner<TestType>(count, Stream::create());
    x.reset();
  }
  CHECK_REFUSED(std::invalid_argument, Mentions("home", "(0, stream)"), x.resize(count));
  CHECK(x.empty());
}

TEST_CASE("the host sees a managed buffer's values right after a call that moves them") {
  const Stream stream = Stream::create();
  Owner<Managed> x(count, stream);
  std::ranges::fill(host_span(x), original);
  SECTION("resize") { x.resize(2 * count); }
  SECTION("clone") { x = x.clone(); }
  SECTION("to_device") { x = to_device(std::vector(count, original), stream, Managed()); }
  CHECK(all_are(host_span(x).first(count), original));
}

TEST_CASE("append is refused in a capture") {
  const Stream stream = Stream::create();
  const auto source = filled(original, stream, Pooled());
  Owner<Growable> x(0, stream);
  const Graph graph(stream, [&] {
    CHECK_REFUSED(std::invalid_argument, Mentions("append", "capture"), append(x, source, stream));
  });
  CHECK(x.empty());
}

TEST_CASE("sleep keeps the part of a shrunken growable buffer that a graph reads") {
  const Stream stream = Stream::create();
  const DevicePool pool({.backing = Backing::virtual_memory});
  PinnedVector<int> seen(count);
  const std::size_t size = GENERATE(2 * count, 4 * mib);
  Owner<Growable> x(size, stream, Growable{.pool = pool});
  fill_async(x, original, stream);
  Graph graph(stream, [&] { copy_async(x.subview(size - count), seen, stream); });
  x.resize(GENERATE(0U, 100U));
  SECTION("while it lives") {}
  SECTION("after it has grown a little") { x.resize(1000); }
  SECTION("after it is dropped") { x.reset(); }
  pool.sleep();
  pool.wake();
  graph.launch(stream);
  stream.synchronize();
  CHECK(all_are(seen, original));
  graph.destroy();
  CHECK(after_drain([&] { return pool.stats().live_bytes == x.size_bytes(); }));
}

TEST_CASE("an exported buffer refuses to be resized") {
  const Stream stream = Stream::create();
  auto x = filled(original, stream, Shareable());
  const SharedBuffer<int> imported = import_memory<int>(export_memory(x), stream);
  for (const std::size_t size : {std::size_t{0}, count / 2, count + 1, 4 * mib})
    CHECK_REFUSED(std::invalid_argument, Mentions("export_memory", count * 4), x.resize(size));
  REQUIRE(x.size() == count);
  fill_async(x, marker, stream);
  stream.synchronize();
  CHECK(all_are(to_host(imported, stream), marker));
  CHECK_NOTHROW(x.clone().resize(count + 1));
}

TEST_CASE("deallocate_sync hands out no memory under queued work, as cudaFree does not") {
  const Stream held = Stream::create();
  const Stream other = Stream::create();
  const PoolResource resource(DevicePool{});
  void* const first = resource.allocate_sync(count * 4);
  Hold hold(held);
  const auto releaser = release_soon(hold);
  REQUIRE_CUDA(cudaMemsetAsync(first, 0, count * 4, held));
  resource.deallocate_sync(first, count * 4);

  const auto next = borrow<int>(resource.allocate_sync(count * 4), count);
  fill_async(next, marker, other);
  other.synchronize();
  held.synchronize();
  CHECK(all_are(to_host(next, other), marker));
  resource.deallocate_sync(next.data(), count * 4);
}

}  // namespace
}  // namespace gpubuf::test::lifetime

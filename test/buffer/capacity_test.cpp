// Filled buffers, capacity, append and set_stream, under every policy.
#include <random>

#include "lifetime/helpers.hpp"
#include "support/data.hpp"
#include "support/messages.hpp"

namespace gpubuf::test::lifetime {
namespace {

TEMPLATE_LIST_TEST_CASE("a buffer can be made filled or zeroed", "", AllPolicies) {
  const Stream stream = Stream::create();
  const auto policy = make_policy<TestType>();
  CHECK(all_are(to_host(Owner<TestType>::filled(count, 7, stream, policy), stream), 7));
  CHECK(all_are(to_host(Owner<TestType>::zeroed(count, stream, policy), stream), 0));
  CHECK(Owner<TestType>::filled(0, 7, stream).stream() == stream);
}

TEST_CASE("a filled buffer takes a pool, const elements and any value") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  const auto x = DeviceBuffer<const Blob<7>>::filled(5, blob<7>(1), stream, pool);
  CHECK(pool.stats().live_bytes == 35);
  CHECK(to_host(x, stream) == std::vector(5, blob<7>(1)));
  const auto managed = Owner<Managed>::filled(count, original, stream);
  CHECK(all_are(host_span(managed), original));
}

TEST_CASE("braces upload, and a download converts to a std::vector") {
  const Stream stream = Stream::create();
  DeviceBuffer<float> x = to_device({1.0f, 2.0f}, stream);
  append(x, {3.0f, 4.0f}, stream);
  std::vector<float> result = to_host(x, stream);
  CHECK(result == std::vector{1.0f, 2.0f, 3.0f, 4.0f});
  result = to_host(to_device({5.0f}, stream, DevicePool()), stream);
  CHECK(result == std::vector{5.0f});
}

TEMPLATE_LIST_TEST_CASE("within its capacity a buffer does not move, and growth ends no view", "",
                        AllPolicies) {
  const Stream stream = Stream::create();
  auto x = filled(original, stream, make_policy<TestType>());
  CHECK(x.capacity() == count);
  x.reserve(4 * count);
  x.reserve(1);
  CHECK((x.size() == count && x.capacity() == 4 * count));
  const DeviceView<int> view = x;
  x.resize(4 * count);
  CHECK(all_are(to_host(view, stream), original));
  CHECK(x.clone().capacity() == 4 * count);

  Owner<TestType> y = std::move(x);
  y.resize(10);
  CHECK_THROWS_AS(to_host(view, stream), std::invalid_argument);
  CHECK(y.clone().capacity() == 10);
  y.clear();
  CHECK((y.empty() && y.capacity() == 4 * count && y.stream() == stream));
  y.resize(3 * count);
  CHECK(y.data() == view.data());

  fill_async(y, marker, stream);
  y.shrink_to_fit();
  CHECK(y.capacity() == 3 * count);
  CHECK(all_are(to_host(y, stream), marker));
  y.clear();
  y.shrink_to_fit();
  CHECK((y.capacity() == 0 && y.stream() == stream));
}

TEMPLATE_LIST_TEST_CASE("shrinking moves nothing", "", AllPolicies) {
  const Stream stream = Stream::create();
  auto x = filled(original, stream, make_policy<TestType>());
  const int* const address = x.data();
  x.resize(10);
  CHECK(x.data() == address);
  CHECK(all_are(to_host(x, stream), original));
}

TEST_CASE("capacity stays in the buffer's pool, and counts as live") {
  const Stream stream = Stream::create();
  const DevicePool pool({.max_bytes = 8 * mib});
  DeviceBuffer<int> x(0, stream, pool);
  x.reserve(mib);
  CHECK(pool.stats().live_bytes == 4 * mib);
  CHECK_THROWS_AS(x.reserve(3 * mib), OutOfMemory);
  CHECK(x.capacity() == mib);
  x.shrink_to_fit();
  CHECK(pool.stats().live_bytes == 0);
  x.resize(10);
  CHECK(pool.stats().live_bytes == 40);
  x.reset();
  x.clear();
  x.shrink_to_fit();
  CHECK_REFUSED(std::invalid_argument, Mentions("reserve", "home"), x.reserve(1));
}

TEMPLATE_LIST_TEST_CASE("append follows a std::vector, on any stream and from any source", "",
                        AllPolicies) {
  const Stream streams[] = {Stream::create(), Stream::create()};
  Owner<TestType> x(0, streams[0], make_policy<TestType>());
  std::vector<int> model;
  std::mt19937 random(5);
  int moves = 0;
  for (unsigned step = 0; step < 120; ++step) {
    const Stream& stream = streams[random() % 2];
    const std::size_t capacity = x.capacity();
    auto more = pattern<int>(random() % 50, step);
    if (step % 4 == 0) {
      append(x, more, stream);
    } else if (step % 4 == 1) {
      append(x, PinnedBuffer<int>::from(more), stream);
    } else if (step % 4 == 2) {
      append(x, to_device(more, stream), stream);
    } else {
      more.assign(model.end() - std::ssize(model) / 8, model.end());
      for (const Stream& writer : streams) stream.wait(writer);
      append(x, x.subview(x.size() - more.size()), stream);
    }
    model.insert(model.end(), more.begin(), more.end());
    moves += x.capacity() != capacity;
  }
  streams[0].wait(streams[1]);
  CHECK(same_bytes(to_host(x, streams[0]), model));
  if (!std::same_as<TestType, Growable>) CHECK(moves <= 10);
}

TEST_CASE("append takes what it needs where doubling would pass the limit") {
  const Stream stream = Stream::create();
  const DevicePool pool({.max_bytes = 64 * mib});
  auto x = DeviceBuffer<int>::filled(10 * mib, original, stream, pool);
  append(x, {original}, stream);
  CHECK(x.size() == 10 * mib + 1);
  CHECK(all_are(to_host(x, stream), original));
}

TEST_CASE("a refused append leaves the buffer and its views") {
  const Stream stream = Stream::create();
  auto x = filled(original, stream, Pooled());
  auto gone = filled(marker, stream, Pooled());
  const DeviceView<int> ended = gone;
  gone.reset();
  if (GENERATE(false, true)) x.reserve(2 * count);
  const DeviceView<int> view = x;
  CHECK_REFUSED(std::invalid_argument, Mentions("view"), append(x, ended, stream));
  const Graph graph(stream, [&] {
    CHECK_REFUSED(std::invalid_argument, Mentions("append", "capture"), append(x, x, stream));
  });
  CHECK(x.size() == count);
  CHECK(all_are(to_host(view, stream), original));
}

TEST_CASE("what is appended after clear comes after the work on the old elements") {
  const Stream home = Stream::create();
  const Stream reader = Stream::create();
  const Stream writer = Stream::create();
  PinnedVector<int> seen(count);
  auto x = filled(marker, home, Pooled());
  const auto fresh = filled(marker, writer, Pooled());
  fill_async(x, original, writer);
  writer.synchronize();
  Hold hold(reader);
  copy_async(x, seen, reader);
  x.clear();
  append(x, fresh, writer);
  let_run(writer);
  hold.release();
  reader.synchronize();
  CHECK(all_are(seen, original));
  CHECK(all_are(to_host(x, writer), marker));
}

TEST_CASE("release gives a policy the size that it allocated") {
  const Stream stream = Stream::create();
  const CountingPolicy policy;
  auto x = filled(original, stream, policy);
  x.resize(10);
  policy.deallocate(x.release(), 40, stream);
  CHECK(policy.counts->live_bytes == 0);
}

TEST_CASE("an export needs all of a buffer's pages, and a reserved one may still change size") {
  const Stream stream = Stream::create();
  auto x = Owner<Shareable>::filled(2 * mib, original, stream);
  x.resize(count);
  CHECK_NOTHROW(export_memory(x.clone()));
  CHECK(x.capacity() == count);
  x.reserve(2 * mib);
  CHECK_REFUSED(std::invalid_argument, Mentions("shrink_to_fit", 8 * mib), export_memory(x));
  x.resize(2 * mib);
  const SharedBuffer<int> imported = import_memory<int>(export_memory(x), stream);
  x.clear();
  append(x, {marker}, stream);
  stream.synchronize();
  CHECK(read_value(imported, 0, stream) == marker);
  CHECK_THROWS_AS(x.shrink_to_fit(), std::invalid_argument);
}

TEMPLATE_LIST_TEST_CASE("a new home follows the old one's work, and outlives it", "", AllPolicies) {
  const Stream next = Stream::create();
  const auto policy = make_policy<TestType>();
  PinnedVector<int> seen(count);
  RawStream first;
  auto x = filled(marker, first, policy);
  const DeviceView<int> view = x;
  Hold hold(first.get());
  fill_async(x, original, first);
  x.set_stream(next);
  CHECK(x.stream() == next);
  REQUIRE_CUDA(cudaMemcpyAsync(seen.data(), x.data(), x.size_bytes(), cudaMemcpyDefault, next));
  let_run(next);
  hold.release();
  first.destroy();
  CHECK(all_are(to_host(view, next), original));
  CHECK(all_are(seen, original));
  x.resize(2 * count);
  CHECK(x.stream() == next);
}

TEMPLATE_LIST_TEST_CASE("a buffer is freed in the order of its new home", "", NonBlockingPolicies) {
  const Stream first = Stream::create();
  const Stream next = Stream::create();
  const auto policy = make_policy<TestType>();
  auto x = filled(original, first, policy);
  x.set_stream(next);
  Hold hold(next);
  REQUIRE_CUDA(cudaMemsetAsync(x.data(), 0, x.size_bytes(), next));
  x.reset();
  const auto successor = filled(marker, first, policy);
  let_run(first);
  hold.release();
  next.synchronize();
  CHECK(all_are(to_host(successor, first), marker));
}

TEST_CASE("set_stream gives a home to a buffer with none, and keeps to one side of a capture") {
  const Stream stream = Stream::create();
  const Stream side = Stream::create();
  DeviceBuffer<int> x;
  x.set_stream(stream);
  x.resize(count);
  const Graph graph(stream, [&] {
    side.wait(stream);
    CHECK_REFUSED(std::invalid_argument, Mentions("set_stream", "capture"), x.set_stream(side));
    auto temporary = DeviceBuffer<int>::filled(count, original, stream);
    temporary.set_stream(side);
    copy_async(temporary, x, side);
    stream.wait(side);
  });
  CHECK(x.stream() == stream);
  graph.launch(stream);
  CHECK(all_are(to_host(x, stream), original));
}

}  // namespace
}  // namespace gpubuf::test::lifetime

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstring>
#include <gpubuf/gpubuf.hpp>
#include <random>

#include "support/data.hpp"
#include "support/hold.hpp"
#include "support/host_memory.hpp"
#include "support/messages.hpp"
#include "support/staging.hpp"

namespace gpubuf::test {
namespace {

enum class Place { device, pageable, pooled, registered };

struct Route {
  Place from;
  Place to;
};

const std::vector<Route> all_routes{
    {Place::pageable, Place::device},   {Place::device, Place::pageable},
    {Place::pooled, Place::device},     {Place::device, Place::pooled},
    {Place::registered, Place::device}, {Place::device, Place::registered},
    {Place::device, Place::device}};

// One area in each place, and a model of what they should hold. Pieces are cut from them in turn,
// with gaps, so that none overlaps another.
class Areas {
public:
  Areas(std::size_t size, const Stream& stream)
      : stream_(stream),
        device_(size, stream),
        host_{{HostKind::pageable, size}, {HostKind::pooled, size}, {HostKind::registered, size}} {}

  void add(CopyBatch& batch, Route route, std::size_t size, std::mt19937_64& random) {
    const std::size_t from = cut(route.from, size, random);
    const std::size_t to = cut(route.to, size, random);
    pieces_.push_back({route, from, to, size});
    if (route.from != Place::device) {
      batch.add(host(route.from).subspan(from, size), device_.subview(to, size));
    } else if (route.to != Place::device) {
      batch.add(device_.subview(from, size), host(route.to).subspan(to, size));
    } else {
      batch.add(device_.subview(from, size), device_.subview(to, size));
    }
  }

  void submit_and_check(const CopyBatch& batch, std::uint64_t seed) {
    std::vector<std::vector<std::byte>> model(4, std::vector<std::byte>(device_.size()));
    for (auto& area : model) write_pattern(area, seed++);
    copy_sync(model[0], device_, stream_);
    for (std::size_t i = 0; i < 3; ++i) {
      std::memcpy(host_[i].bytes().data(), model[i + 1].data(), device_.size());
    }
    for (const Piece& piece : pieces_) {
      std::memcpy(&model[index(piece.route.to)][piece.to],
                  &model[index(piece.route.from)][piece.from], piece.size);
    }

    batch.submit(stream_);
    CHECK(same_bytes(host(Place::pageable), model[index(Place::pageable)]));
    write_pattern(host(Place::pageable), 0);  // finished with, as a source too
    copy_sync(device_, host(Place::pageable), stream_);
    CHECK(same_bytes(host(Place::pageable), model[index(Place::device)]));
    CHECK(same_bytes(host(Place::pooled), model[index(Place::pooled)]));
    CHECK(same_bytes(host(Place::registered), model[index(Place::registered)]));
  }

private:
  struct Piece {
    Route route;
    std::size_t from, to, size;
  };

  static std::size_t index(Place place) { return static_cast<std::size_t>(place); }
  std::span<std::byte> host(Place place) const { return host_[index(place) - 1].bytes(); }

  std::size_t cut(Place place, std::size_t size, std::mt19937_64& random) {
    std::size_t& used = used_[index(place)];
    used += random() % 20 + size;
    if (used >= device_.size()) throw std::logic_error("the test's areas are too small");
    return used - size;
  }

  Stream stream_;
  DeviceBuffer<std::byte> device_;
  HostMemory host_[3];
  std::size_t used_[4] = {};
  std::vector<Piece> pieces_;
};

TEST_CASE("a batch of small pieces is exact on each route") {
  const std::size_t count = GENERATE(1U, 3U, 1000U);
  for (const Route route : all_routes) {
    CAPTURE(count, route.from, route.to);
    std::mt19937_64 random(count);
    Areas areas(mib, Stream::create());
    CopyBatch batch;
    for (std::size_t i = 0; i < count; ++i) areas.add(batch, route, random() % 500, random);
    areas.submit_and_check(batch, 1);
  }
}

TEST_CASE("a batch that mixes routes and sizes is exact, and can be submitted again") {
  const FreshStaging staging(GENERATE(StagingOptions{}, StagingOptions{.max_bytes = mib},
                                      StagingOptions{.enabled = false}));
  CAPTURE(staging_options().enabled, staging_options().max_bytes);
  std::mt19937_64 random(1);
  Areas areas(16 * mib, Stream::create());
  CopyBatch batch;
  for (const Route route : all_routes) areas.add(batch, route, mib + 3, random);
  for (int i = 0; i < 800; ++i) {
    const Route route = all_routes[random() % all_routes.size()];
    const std::size_t largest = std::size_t{1} << random() % 18;
    areas.add(batch, route, random() % largest, random);
  }
  areas.submit_and_check(batch, 10);
  areas.submit_and_check(batch, 20);
  CHECK(staging_stats().reserved_bytes <= staging_options().max_bytes);
}

TEST_CASE("a batch counts its members, and can be cleared and filled again") {
  const Stream stream = Stream::create();
  const std::vector ints{1, 2};
  const std::vector doubles{0.5};
  auto int_buffer = to_device(std::vector{0, 0}, stream);
  DeviceBuffer<double> double_buffer(1, stream);
  CopyBatch batch;
  batch.reserve(10);
  batch.add(ints, int_buffer);
  CHECK(batch.size() == 1);
  batch.clear();
  CHECK(batch.empty());
  batch.submit(stream);
  CHECK(to_host(int_buffer, stream) == std::vector{0, 0});

  batch.add(ints, int_buffer);
  batch.add(doubles, double_buffer);
  batch.submit(stream);
  CHECK(to_host(int_buffer, stream) == ints);
  CHECK(to_host(double_buffer, stream) == doubles);
}

TEST_CASE("a batch of pinned and device pieces does not block, and runs in stream order") {
  constexpr std::size_t count = 200;
  const Stream stream = Stream::create();
  auto pinned = PinnedBuffer<int>::zeroed(count);
  DeviceBuffer<int> buffer(3 * count, stream);
  CopyBatch batch;
  for (std::size_t i = 0; i < count; ++i) {
    batch.add(std::span(pinned).subspan(i, 1), buffer.subview(count + i, 1));
    batch.add(buffer.subview(i, 1), buffer.subview(2 * count + i, 1));
  }

  Hold hold(stream);
  fill_async(buffer.subview(0, count), 7, stream);
  copy_async(buffer.subview(0, count), pinned, stream);
  batch.submit(stream);
  batch.clear();
  hold.release();
  CHECK(to_host(buffer, stream) == std::vector(3 * count, 7));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("a bad member is refused by add, and the batch stays as it was") {
  const Stream stream = Stream::create();
  const std::vector<int> host(45);
  DeviceBuffer<int> buffer(123, stream);
  CopyBatch batch;
  CHECK_REFUSED(std::invalid_argument, Mentions(45, 123), batch.add(host, buffer));
  CHECK_REFUSED(std::invalid_argument, Mentions("overlap"),
                batch.add(buffer.subview(0, 10), buffer.subview(5, 10)));
  CHECK_REFUSED(std::invalid_argument, Mentions("null"),
                batch.add(std::span(static_cast<int*>(nullptr), 123), buffer));
  CHECK(batch.empty());
}

TEST_CASE("a batch with a bad member copies nothing") {
  const Stream stream = Stream::create();
  const std::vector ones(100, 1);
  const std::vector zeros(100, 0);
  auto good = to_device(zeros, stream);
  DeviceBuffer<int> first(100, stream);
  DeviceBuffer<int> second(100, stream);
  CopyBatch batch;
  for (std::size_t i = 0; i < 100; ++i)
    batch.add(std::span(ones).subspan(i, 1), good.subview(i, 1));
  SECTION("an ended view") {
    batch.add(ones, first);
    first.reset();
  }
  SECTION("device memory as a host range") { batch.add(std::span(first.data(), 100), second); }
  CHECK_THROWS_AS(batch.submit(stream), std::invalid_argument);
  CHECK(to_host(good, stream) == zeros);
}

TEST_CASE("a batch's member is checked though the one before it has the same memory") {
  const Stream stream = Stream::create();
  const std::vector ones(10, 1);
  DeviceBuffer<int> buffer(1000, stream);
  DeviceBuffer<int> other(10, stream);
  CopyBatch batch;
  batch.add(ones, buffer.subview(0, 10));
  batch.add(std::span(other.data(), 10), buffer.subview(10, 10));
  CHECK_THROWS_AS(batch.submit(stream), std::invalid_argument);
}

TEST_CASE("a batch protects each pinned block that it copies into one buffer") {
  const Stream stream = Stream::create();
  const PinnedPool pool;
  DeviceBuffer<int> buffer(800, stream);
  Hold hold(stream);
  {
    std::vector<PinnedBuffer<int>> blocks;
    CopyBatch batch;
    for (std::size_t at = 0; at < buffer.size(); at += 100) {
      blocks.push_back(PinnedBuffer<int>::zeroed(100, pool));
      batch.add(blocks.back(), buffer.subview(at, 100));
    }
    batch.submit(stream);
  }
  auto next = PinnedBuffer<int>::uninitialized(100, pool);
  std::ranges::fill(next, 1);
  hold.release();
  CHECK(std::ranges::count(to_host(buffer, stream), 0) == 800);
}

}  // namespace
}  // namespace gpubuf::test

// Memory under work that the library is never told of: CUDA's own calls, on any stream.
#include "lifetime/helpers.hpp"
#include "support/errors.hpp"
#include "support/messages.hpp"

namespace gpubuf::test::lifetime {
namespace {

void raw_copy(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
}

// Whether each of `batches` equal parts holds its own number.
bool is_numbered(const std::vector<int>& all, std::size_t batches) {
  const std::size_t each = all.size() / batches;
  for (std::size_t i = 0; i < batches; ++i) {
    if (!all_are(std::span(all).subspan(i * each, each), static_cast<int>(i))) return false;
  }
  return true;
}

TEST_CASE("a pinned vector may be dropped under cudaMemcpyAsync", "[lifetime]") {
  constexpr std::size_t batches = 40;
  const std::size_t size = GENERATE(count, mib / 4);
  const PinnedPool pool = GENERATE(false, true) ? PinnedPool({.max_bytes = 4 * mib}) : PinnedPool();
  const RawStream raw;
  DeviceBuffer<int> all(batches * size, raw.get());
  Hold hold(raw.get());
  const auto releaser = release_soon(hold);
  for (std::size_t i = 0; i < batches; ++i) {
    const PinnedVector<int> batch(size, static_cast<int>(i), pool);
    raw_copy(all.data() + i * size, batch.data(), size * sizeof(int), raw.get());
  }
  CHECK(is_numbered(to_host(all, raw.get()), batches));
}

TEST_CASE("a pinned pool may end under cudaMemcpyAsync", "[lifetime]") {
  constexpr std::size_t batches = 4;
  const RawStream raw;
  DeviceBuffer<int> all(batches * count, raw.get());
  Hold hold(raw.get());
  const auto releaser = release_soon(hold);
  for (std::size_t i = 0; i < batches; ++i) {
    const PinnedVector<int> batch(count, static_cast<int>(i), PinnedPool());
    raw_copy(all.data() + i * count, batch.data(), count * sizeof(int), raw.get());
  }
  CHECK(is_numbered(to_host(all, raw.get()), batches));
}

TEST_CASE("a managed buffer may be dropped under work on any stream", "[lifetime]") {
  constexpr std::size_t batches = 40;
  constexpr std::size_t size = mib / 16;
  const Stream home = Stream::create();
  const RawStream raw;
  DeviceBuffer<int> all(batches * size, raw.get());
  Hold hold(raw.get());
  const auto releaser = release_soon(hold);
  for (std::size_t i = 0; i < batches; ++i) {
    const auto batch = Owner<Managed>::filled(size, static_cast<int>(i), home);
    home.synchronize();
    raw_copy(all.data() + i * size, batch.data(), batch.size_bytes(), raw.get());
  }
  CHECK(is_numbered(to_host(all, raw.get()), batches));
}

TEST_CASE("memory with no stream may be freed under work on any stream", "[lifetime]") {
  constexpr std::size_t batches = 40;
  const std::size_t size = GENERATE(count, mib / 4);
  const DevicePool pool({.max_bytes = GENERATE(4 * mib, unlimited)});
  const Stream writer = Stream::create();
  const RawStream raw;
  DeviceBuffer<int> all(batches * size, raw.get());
  fill_async(all, -1, raw.get());
  Hold hold(raw.get());
  const auto releaser = release_soon(hold);
  for (std::size_t i = 0; i < batches; ++i) {
    void* const batch = pool.allocate(size * sizeof(int));
    fill_async(borrow<int>(batch, size), static_cast<int>(i), writer);
    writer.synchronize();
    raw_copy(all.data() + i * size, batch, size * sizeof(int), raw.get());
    pool.deallocate(batch);
  }
  CHECK(is_numbered(to_host(all, raw.get()), batches));
  CHECK(pool.stats().live_bytes == 0);
  pool.trim();
  CHECK(pool.stats().reserved_bytes == 0);
}

TEST_CASE("a free whose uses are unknown does not wait", "[lifetime]") {
  const RawStream raw;
  const DevicePool pool;
  void* const bare = pool.allocate(300 * mib);
  auto pinned = PinnedBuffer<char>::uninitialized(8 * mib);
  Owner<Managed> managed(count, Stream::create());
  const Hold hold(raw.get());
  pool.deallocate(bare);
  pinned.reset();
  managed.reset();
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("either free suits either allocation, and a stray pointer changes nothing") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  pool.deallocate(pool.allocate(100, stream));
  pool.deallocate(pool.allocate(100), stream);
  pool.deallocate(pool.allocate(0));
  void* const kept = pool.allocate(1000);
  ErrorRecorder errors;
  pool.deallocate(static_cast<char*>(kept) + 256);
  const auto reports = errors.take();
  REQUIRE(reports.size() == 1);
  CHECK_THAT(reports[0], Mentions("not a live result"));
  CHECK(pool.stats().live_bytes == 1000);
  pool.deallocate(kept);
}

TEST_CASE("what waits in the quarantine is bounded, and small for a program with small needs") {
  const auto [bytes, rounds, most] = GENERATE(table<std::size_t, int, std::size_t>(
      {{4 * kib, 5000, 8 * mib}, {24 * mib, 30, (256 + 24) * mib}, {300 * mib, 3, 300 * mib}}));
  const PinnedPool pinned;
  const DevicePool pool;
  for (int i = 0; i < rounds; ++i) {
    PinnedBuffer<char>::uninitialized(bytes, pinned).reset();
    pool.deallocate(pool.allocate(bytes));
  }
  CHECK(pinned.stats().peak_reserved_bytes <= most);
  CHECK(pool.stats().peak_reserved_bytes <= most + most / 8);
}

TEST_CASE("stream 0 is ordered with a created stream, both ways", "[lifetime]") {
  const Stream stream = Stream::create();
  const bool stream_is_first = GENERATE(false, true);
  const cudaStream_t first = stream_is_first ? stream.get() : cudaStreamLegacy;
  const cudaStream_t second = stream_is_first ? cudaStreamLegacy : stream.get();
  auto x = DeviceBuffer<int>::filled(count, original, stream);
  PinnedVector<int> seen(count);
  stream.synchronize();
  Hold hold(first);
  const auto releaser = release_soon(hold);
  REQUIRE_CUDA(cudaMemsetAsync(x.data(), 0x22, x.size_bytes(), first));
  raw_copy(seen.data(), x.data(), x.size_bytes(), second);
  REQUIRE_CUDA(cudaStreamSynchronize(second));
  CHECK(all_are(seen, marker));
}

TEST_CASE("what the legacy stream has freed goes to others only once it is done", "[lifetime]") {
  const Stream other = Stream::create({.non_blocking = true});
  const DevicePool pool;
  auto x = DeviceBuffer<int>::filled(2 * mib, original, Stream::legacy(), pool);
  PinnedVector<int> seen(count);
  Hold hold(cudaStreamLegacy);
  raw_copy(seen.data(), x.data(), count * sizeof(int), cudaStreamLegacy);
  x.reset();
  const auto early = DeviceBuffer<int>::filled(2 * mib, marker, other, pool);
  other.synchronize();
  CHECK_FALSE(hold.timed_out());
  hold.release();
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK(all_are(seen, original));
  const std::size_t reserved = pool.stats().reserved_bytes;
  const DeviceBuffer<int> late(2 * mib, other, pool);
  CHECK(pool.stats().reserved_bytes == reserved);
}

}  // namespace
}  // namespace gpubuf::test::lifetime

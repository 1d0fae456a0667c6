// Host memory under copies, and destructors that must not wait.
#include <optional>

#include "helpers.hpp"
#include "support/sanitizer.hpp"

namespace gpubuf::test::lifetime {
namespace {

// The pool looks at its pending blocks only when it must. This trim makes it, and unpins nothing.
PinnedVector<int> next_owner(const PinnedPool& pool) {
  pool.trim(unlimited);
  return PinnedVector<int>(count, marker, pool);
}

}  // namespace

TEST_CASE("a pinned block is not reused under an upload", "[lifetime]") {
  const Stream stream = Stream::create();
  const PinnedPool pool;
  DeviceBuffer<int> device(count, stream);
  std::optional<PinnedVector<int>> source(std::in_place, count, original, pool);
  std::size_t uploaded = count;
  Hold hold(stream);

  SECTION("of the whole") { copy_async(*source, device, stream); }
  SECTION("of a span inside it") {
    uploaded = 100;
    copy_async(std::span(*source).subspan(9, uploaded), device.subview(0, uploaded), stream);
  }
  SECTION("of rows") { copy_2d_async(*source, 64, device, 64, 64, count / 64, stream); }
  SECTION("in a batch") {
    CopyBatch batch;
    batch.add(*source, device);
    batch.submit(stream);
  }
  SECTION("that use_on announced") {
    use_on(*source, stream);
    REQUIRE_CUDA(cudaMemcpyAsync(device.data(), source->data(), device.size_bytes(),
                                 cudaMemcpyDefault, stream));
    if (GENERATE(false, true)) done_on(*source, stream);
  }
  source.reset();
  const PinnedVector<int> next = next_owner(pool);
  hold.release();
  CHECK(all_are(to_host(device.subview(0, uploaded), stream), original));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("a download into a dropped pinned block does not reach its next owner", "[lifetime]") {
  const Stream stream = Stream::create();
  const PinnedPool pool;
  const auto device = filled(original, stream, Pooled());
  PinnedBuffer<int> destination = PinnedBuffer<int>::zeroed(count, pool);
  Hold hold(stream);
  copy_async(device, destination, stream);
  destination.reset();
  const PinnedVector<int> next = next_owner(pool);
  hold.release();
  stream.synchronize();
  CHECK(all_are(next, marker));
}

TEST_CASE("a pinned block waits for the slower of two streams, and then comes back", "[lifetime]") {
  const Stream slow = Stream::create();
  const Stream fast = Stream::create();
  const PinnedPool pool;
  DeviceBuffer<int> first(count, slow);
  DeviceBuffer<int> second(count, fast);
  auto source = PinnedBuffer<int>::from(std::vector(count, original), pool);
  Hold hold(slow);
  copy_async(source, first, slow);
  copy_sync(source, second, fast);
  source.reset();
  next_owner(pool).clear();
  hold.release();
  CHECK(all_are(to_host(first, slow), original));
  pool.trim();
  CHECK(pool.stats().reserved_bytes == 0);
}

TEST_CASE("a pageable source has been read when its copy returns", "[lifetime]") {
  const std::size_t size = GENERATE(count, 2 * mib);
  const Stream stream = Stream::create();
  DeviceBuffer<int> device(size, stream);
  std::vector<int> source(size, original);
  CopyBatch batch;
  for (std::size_t i = 0; i < size; i += size / 64) {
    batch.add(std::span(source).subspan(i, size / 64), device.subview(i, size / 64));
  }

  // Such a copy may block, so the stream is only busy.
  Hold hold(stream);
  const auto releaser = std::async(std::launch::async, [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    hold.release();
  });
  SECTION("copy_async") { copy_async(source, device, stream); }
  SECTION("copy_2d_async") { copy_2d_async(source, 1024, device, 1024, 1024, size / 1024, stream); }
  SECTION("a batch") { batch.submit(stream); }
  std::fill_n(source.data(), size, marker);
  CHECK(all_are(to_host(device, stream), original));
}

TEST_CASE("staging memory is not lent again under an upload", "[lifetime]") {
  const Stream a = Stream::create();
  const Stream b = Stream::create();
  const auto first = to_device(std::vector(mib / 4, original), a);
  const auto second = to_device(std::vector(mib / 4, marker), b);
  CHECK(all_are(to_host(second, b), marker));
  CHECK(all_are(to_host(first, a), original));
}

TEST_CASE("a pageable destination has been written when its copy returns", "[lifetime]") {
  const std::size_t size = GENERATE(count, 2 * mib);
  const Stream stream = Stream::create();
  DeviceBuffer<int> device(size, stream);
  std::vector<int> destination(size);
  fill_async(device, original, stream);
  copy_async(device, destination, stream);
  CHECK(all_are(destination, original));
}

TEST_CASE("a pageable copy on a held stream starves no other", "[lifetime]") {
  const Stream held = Stream::create();
  const Stream free = Stream::create();
  // Either copy could fill all of this.
  const StagingOptions before = staging_options();
  set_staging_options({.max_bytes = 8 * mib});
  std::vector<int> host(4 * mib, original);
  const std::vector<int> other(4 * mib, marker);
  DeviceBuffer<int> first = to_device(host, held);
  DeviceBuffer<int> second(other.size(), free);
  const bool uploads = GENERATE(true, false);

  Hold hold(held);
  auto blocked = std::async(std::launch::async, [&] {
    uploads ? copy_sync(host, first, held) : copy_sync(first, host, held);
  });
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  copy_sync(other, second, free);
  CHECK(blocked.wait_for(std::chrono::seconds(0)) == std::future_status::timeout);
  CHECK(staging_stats().live_bytes == 0);
  hold.release();
  blocked.get();
  set_staging_options(before);
  CHECK_FALSE(hold.timed_out());
  CHECK(all_are(to_host(first, held), original));
  CHECK(all_are(to_host(second, free), marker));
}

TEST_CASE("no destructor of a buffer, a pool or a stream waits for a held stream", "[lifetime]") {
  skip_under_sanitizer("destroying a stream waits for it");
  struct Everything {
    Stream stream = Stream::create();
    PinnedVector<int> unrelated = PinnedVector<int>(count);
    PinnedVector<int> pinned = PinnedVector<int>(count, original, PinnedPool());
    DeviceBuffer<int> mapped{count, stream, DevicePool()};
    DeviceBuffer<int> in_slab{count, stream, DevicePool({.backing = Backing::slabs})};
    Owner<MallocAsync> from_driver{count, stream};
  };
  const Stream held = Stream::create();
  DeviceBuffer<int> result(count, held);
  std::optional<Everything> everything(std::in_place);
  Hold hold(held);
  const bool in_use = GENERATE(false, true);
  if (in_use) {
    copy_async(everything->pinned, everything->mapped, held);
    copy_async(everything->mapped, everything->in_slab, held);
    copy_async(everything->in_slab, everything->from_driver, held);
    copy_async(everything->from_driver, result, held);
  }
  everything.reset();
  hold.release();
  drain();
  held.synchronize();
  CHECK_FALSE(hold.timed_out());
  if (in_use) CHECK(all_are(to_host(result, held), original));
}

TEST_CASE("the end of a pinned pool holds up no call while a stream is busy, and drain unpins it",
          "[lifetime]") {
  const Stream held = GENERATE(false, true) ? Stream::legacy() : Stream::create();
  const Stream other = Stream::create({.non_blocking = true});
  std::optional<PinnedVector<int>> pinned(std::in_place, count, original, PinnedPool());
  const void* const memory = pinned->data();
  const auto is_pinned = [&] {
    cudaPointerAttributes attributes{};
    check_cuda(cudaPointerGetAttributes(&attributes, memory));
    return attributes.type == cudaMemoryTypeHost;
  };
  Hold hold(held);
  pinned.reset();
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  other.record().synchronize();
  CHECK(is_pinned());
  hold.release();
  drain();
  CHECK_FALSE(is_pinned());
  CHECK_FALSE(hold.timed_out());
}

}  // namespace gpubuf::test::lifetime

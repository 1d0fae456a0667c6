// Destructors inside CUDA's callbacks, where no CUDA call may be made.
#include <atomic>
#include <memory>

#include "helpers.hpp"
#include "support/errors.hpp"
#include "support/sanitizer.hpp"

namespace gpubuf::test::lifetime {
namespace {

enum class Callback { host_function, user_object };

Callback each_callback() {
  skip_under_sanitizer("CUDA calls are allowed in callbacks");
  return GENERATE(Callback::host_function, Callback::user_object);
}

// Lets go of `object` in a callback, and waits for that.
void drop_in(Callback callback, std::shared_ptr<void> object) {
  struct Drop {
    std::shared_ptr<void> object;
    std::atomic<bool> done{false};
  } drop{std::move(object)};
  const auto run = [](void* data) {
    static_cast<Drop*>(data)->object.reset();
    static_cast<Drop*>(data)->done = true;
  };
  const RawStream stream;
  if (callback == Callback::host_function) {
    REQUIRE_CUDA(cudaLaunchHostFunc(stream.get(), run, &drop));
    REQUIRE_CUDA(cudaStreamSynchronize(stream.get()));
  } else {
    cudaUserObject_t holder = nullptr;
    REQUIRE_CUDA(cudaUserObjectCreate(&holder, &drop, run, 1, cudaUserObjectNoDestructorSync));
    REQUIRE_CUDA(cudaUserObjectRelease(holder, 1));
  }
  REQUIRE(eventually([&] { return drop.done.load(); }));
}

template <std::move_constructible T>
std::shared_ptr<void> boxed(T object) {
  return std::make_shared<T>(std::move(object));
}

}  // namespace

TEMPLATE_LIST_TEST_CASE("a buffer that is dropped in a callback is freed later, after its work",
                        "[lifetime][callback]", AllPolicies) {
  const Callback callback = each_callback();
  ErrorRecorder errors;
  const DevicePool pool;
  const auto policy = make_policy<TestType>(pool);
  const Stream other = Stream::create();
  RawStream raw;
  const bool is_raw = GENERATE(false, true);
  auto buffer = filled(original, is_raw ? Stream(raw) : Stream::create(), policy);
  const void* const data = buffer.data();
  PinnedVector<int> seen(count);
  Hold hold(other);
  copy_async(buffer, seen, other);
  if (GENERATE(false, true)) buffer.use_on(other);

  drop_in(callback, boxed(std::move(buffer)));
  raw.destroy();
  hold.release();
  drain();
  other.synchronize();
  CHECK(all_are(seen, original));
  CHECK(errors.take().empty());
  CHECK_FALSE(hold.timed_out());
  if constexpr (std::same_as<TestType, Pooled>) {
    CHECK(pool.stats().live_bytes == 0);
  } else if constexpr (std::same_as<TestType, CountingPolicy>) {
    CHECK(policy.counts->live_bytes == 0);
  } else if constexpr (std::same_as<TestType, Malloc>) {
    cudaPointerAttributes attributes{};
    REQUIRE_CUDA(cudaPointerGetAttributes(&attributes, data));
    CHECK(attributes.type == cudaMemoryTypeUnregistered);
  }
}

TEST_CASE("every other kind of object can be dropped in a callback", "[lifetime][callback]") {
  const Callback callback = each_callback();
  ErrorRecorder errors;
  const Stream stream = Stream::create();
  const RawStream raw;

  SECTION("pinned memory") {
    const PinnedPool pool;
    PinnedVector<int> pinned(count, original, pool);
    const auto device = to_device_async(pinned, stream);
    if (GENERATE(false, true)) use_on(pinned, raw);
    drop_in(callback, boxed(std::move(pinned)));
    CHECK(all_are(to_host(device, stream), original));
    drain();
    pool.trim();
    CHECK(pool.stats().reserved_bytes == 0);
  }
  SECTION("a foreign owner") {
    const auto releases = std::make_shared<std::atomic<int>>();
    drop_in(callback, boxed(counted_foreign(raw, releases)));
    drain();
    CHECK(*releases == 1);
  }
  SECTION("the last buffer of a pool and of a stream") {
    const DevicePoolOptions options{.backing = GENERATE(Backing::virtual_memory, Backing::slabs)};
    drop_in(callback, boxed(filled(original, Stream::create(), Pooled(DevicePool(options)))));
    drop_in(callback, boxed(PinnedVector<int>(count, original, PinnedPool())));
    drop_in(callback, boxed(Stream::create().record()));
  }
  SECTION("a buffer of a pool that bounds its idle memory") {
    const DevicePool pool({.max_idle_bytes = 0});
    drop_in(callback, boxed(DeviceBuffer<int>(4 * mib, stream, pool)));
    CHECK(eventually([&] { return pool.stats().reserved_bytes == 0; }));
  }
  SECTION("bare memory") {
    const DevicePool pool;
    const Stream order = GENERATE(false, true) ? stream : Stream(raw);
    drop_in(callback,
            {pool.allocate(100, order), [&](void* data) { pool.deallocate(data, 100, order); }});
    drain();
    CHECK(pool.stats().live_bytes == 0);
  }
  drain();
  CHECK(errors.take().empty());
}

}  // namespace gpubuf::test::lifetime

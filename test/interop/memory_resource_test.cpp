#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/memory_resource.hpp>
#include <vector>

#include "support/data.hpp"
#include "support/hold.hpp"
#include "support/runtime.hpp"

namespace gpubuf::test {
namespace {

using cuda::mr::device_accessible;

#if CCCL_VERSION >= 3001000
static_assert(cuda::mr::resource_with<PoolResource, device_accessible>);
using ResourceRef = cuda::mr::resource_ref<device_accessible>;
#else
static_assert(cuda::mr::async_resource_with<PoolResource, device_accessible>);
using ResourceRef = cuda::mr::async_resource_ref<device_accessible>;
#endif

static_assert(!cuda::has_property<PoolResource, cuda::mr::host_accessible>);
static_assert(!DeviceResource<PinnedResource>);

}  // namespace

TEST_CASE("a PoolResource allocates from its pool under both sets of names") {
  const RawStream raw;
  const cuda::stream_ref stream(raw.get());
  const DevicePool pool;
  const PoolResource resource(pool);

  void* const blocks[] = {resource.allocate(stream, 1, 4096),
                          resource.allocate_async(2, 4096, stream), resource.allocate_sync(4, 4096),
                          resource.allocate(8, 4096)};
  for (void* block : blocks) CHECK(is_aligned(block, 4096));
  CHECK(pool.stats().live_bytes == 15);

  resource.deallocate(stream, blocks[0], 1, 4096);
  resource.deallocate_async(blocks[1], 2, 4096, stream);
  resource.deallocate_sync(blocks[2], 4, 4096);
  resource.deallocate(blocks[3], 8, 4096);
  CHECK(pool.stats().live_bytes == 0);
}

TEST_CASE("a PoolResource takes stream 0 and zero bytes, and throws at the pool's limit") {
  const cuda::stream_ref stream(cudaStream_t{});
  const PoolResource resource(DevicePool({.max_bytes = 4 * mib}));
  resource.deallocate(stream, resource.allocate(stream, 0), 0);
  resource.deallocate(stream, resource.allocate(stream, mib), mib);
  CHECK_THROWS_AS(resource.allocate(stream, 5 * mib), OutOfMemory);
  CHECK(resource.pool().stats().peak_live_bytes == mib);
  CHECK(resource.pool().stats().live_bytes == 0);
}

TEST_CASE("resources are equal if their pools are") {
  const DevicePool pool;
  CHECK(PoolResource(pool) == PoolResource(pool));
  CHECK(PoolResource(pool) != PoolResource());
  const PinnedPool pinned;
  CHECK(PinnedResource(pinned).is_equal(PinnedResource(pinned)));
  CHECK_FALSE(PinnedResource(pinned).is_equal(PinnedResource()));
  CHECK_FALSE(PinnedResource().is_equal(*std::pmr::new_delete_resource()));
}

TEST_CASE("allocate_sync gives no block that a held stream still reads") {
  const Stream held = Stream::create();
  const Stream other = Stream::create();
  const PoolResource resource(DevicePool{});
  PinnedVector<int> read(1000);
  {
    DeviceBuffer<int> x(read.size(), held, resource.pool());
    fill_async(x, 7, held);
    held.synchronize();
    Hold hold(held);
    copy_async(x, read, held);
    x.reset();

    void* const data = resource.allocate_sync(4000);
    REQUIRE_CUDA(cudaMemsetAsync(data, 0, 4000, other));
    other.synchronize();
    CHECK_FALSE(hold.timed_out());
    hold.release();
    resource.deallocate_sync(data, 4000);
  }
  held.synchronize();
  CHECK(read == PinnedVector<int>(read.size(), 7));
}

TEMPLATE_TEST_CASE("a resource is an allocation policy, with the lifetime promise", "",
                   PoolResource, ResourceRef) {
  using Policy = ResourcePolicy<TestType>;
  const Stream home = Stream::create();
  const Stream other = Stream::create();
  PoolResource resource(DevicePool{});
  const Policy policy{TestType(resource)};
  PinnedVector<int> read(1000);

  DeviceBuffer<int, Owning, Policy> x(10, home, policy);
  x.resize(read.size());
  fill_async(x, 7, home);
  CHECK(resource.pool().stats().live_bytes == x.size_bytes());

  Hold hold(other);
  copy_async(x, read, other);
  x.reset();
  x = DeviceBuffer<int, Owning, Policy>(read.size(), home, policy);
  fill_async(x, -1, home);
  hold.release();
  other.synchronize();
  CHECK(read == PinnedVector<int>(read.size(), 7));

  x.reset();
  drain();
  CHECK(resource.pool().stats().live_bytes == 0);
}

TEST_CASE("a pmr vector on a PinnedResource is pinned memory of its pool") {
  const Stream stream = Stream::create();
  const PinnedPool pool;
  {
    PinnedResource resource(pool);
    std::pmr::vector<int> values(1000, 7, &resource);

    CHECK(pool.stats().live_bytes == 4000);
    CHECK_NOTHROW(use_on(values, stream));
    CHECK(to_host(to_device(values, stream), stream) == values);

    void* const nothing = resource.allocate(0, 8192);
    CHECK((nothing != nullptr && is_aligned(nothing, 8192)));
    resource.deallocate(nothing, 0, 8192);
  }
  CHECK(pool.stats().live_bytes == 0);
}

}  // namespace gpubuf::test

#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/thrust.hpp>

#include "support/data.hpp"
#include "support/hold.hpp"
#include "support/runtime.hpp"
#include "support/sanitizer.hpp"

namespace gpubuf::test {
namespace {

using Vector = thrust::device_vector<int, ThrustAllocator<int>>;

__global__ void write_size(DeviceView<int> view) {
  const cuda::std::span<int> span = as_span(view);
  span.back() = static_cast<int>(span.size());
}

__global__ void write_late(int* data, int value) {
  for (const long long start = clock64(); clock64() - start < 40'000'000;) {
  }
  *data = value;
}

}  // namespace

TEST_CASE("an algorithm under thrust_policy has run when it returns") {
  const Stream stream = Stream::create();
  PinnedVector<int> result(1000);
  const auto policy = thrust_policy(stream);
  thrust::fill(policy, result.data(), result.data() + result.size(), 1);  // loads the kernel
  write_late<<<1, 1, 0, stream>>>(result.data(), 2);
  thrust::fill(policy, result.data(), result.data() + result.size(), 7);
  CHECK(result == PinnedVector<int>(result.size(), 7));
}

TEST_CASE("an algorithm under thrust_policy_nosync does not wait") {
  skip_under_sanitizer("kernels run one at a time");
  const Stream stream = Stream::create();
  DeviceBuffer<int> x(1000, stream);
  thrust::fill(thrust_policy_nosync(stream), device_begin(x), device_end(x), 1);
  Hold hold(stream);
  thrust::fill(thrust_policy_nosync(stream), device_begin(x), device_end(x), 7);
  CHECK_FALSE(hold.timed_out());
  hold.release();
  CHECK(to_host(x, stream) == std::vector(1000, 7));
}

TEST_CASE("a device_vector may be dropped under a kernel on any stream") {
  const Stream stream = Stream::create();
  const RawStream other;
  const DevicePool pool;
  for (const cudaStream_t writer : {cudaStream_t{}, other.get()}) {
    {
      Vector dropped(1, 0, ThrustAllocator<int>(stream, pool));
      write_late<<<1, 1, 0, writer>>>(dropped.data().get(), 1);
    }
    const auto next = DeviceBuffer<int>::filled(1, 7, stream, pool);
    REQUIRE_CUDA(cudaDeviceSynchronize());
    CHECK(read_value(next, 0, stream) == 7);
  }
}

TEST_CASE("the scratch of Thrust's calls in a capture is used again") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  DeviceBuffer<int> x(mib, stream);
  const auto scan = [&] {
    fill_async(x, 1, stream);
    thrust::inclusive_scan(thrust_policy(stream, pool), x.data(), x.data() + x.size(), x.data());
  };
  scan();
  std::size_t after_first = 0;
  const Graph graph(stream, [&] {
    scan();
    after_first = pool.stats().graph_bytes;
    for (int i = 0; i < 50; ++i) scan();
  });
  CHECK(after_first != 0);
  CHECK(pool.stats().graph_bytes == after_first);
  fill_async(x, 0, stream);
  graph.launch(stream);
  CHECK(read_value(x, mib - 1, stream) == static_cast<int>(mib));
}

TEST_CASE("a warm sort takes its scratch from the pool and stalls no other stream") {
  skip_under_sanitizer("kernels run one at a time");
  const Stream stream = Stream::create();
  const Stream other = Stream::create();
  const DevicePool pool;
  auto values = pattern(1 << 20);
  auto warm_up = to_device(values, stream);
  auto keys = to_device(values, stream);
  thrust::sort(thrust_policy(stream, pool), warm_up.data(), warm_up.data() + warm_up.size());
  stream.synchronize();
  const PoolStats warm = pool.stats();
  CHECK(warm.peak_live_bytes >= keys.size_bytes());

  Hold hold(other);
  thrust::sort(thrust_policy(stream, pool), keys.data(), keys.data() + keys.size());
  stream.synchronize();
  CHECK(cudaStreamQuery(other) == cudaErrorNotReady);
  hold.release();

  std::ranges::sort(values);
  CHECK(same_bytes(to_host(keys, stream), values));
  CHECK(pool.stats().allocations > warm.allocations);
  CHECK(pool.stats().reserved_bytes == warm.reserved_bytes);
  CHECK(pool.stats().live_bytes == 0);
}

TEST_CASE("a Thrust policy with no pool uses the default one, and a full pool throws") {
  const Stream stream = Stream::create();
  auto keys = to_device(pattern(1 << 20), stream);
  const DevicePool tiny({.max_bytes = 2 * mib});
  CHECK_THROWS_AS(thrust::sort(thrust_policy(stream, tiny), keys.data(), keys.data() + keys.size()),
                  OutOfMemory);

  const MemoryScope scope("sort", DevicePool::default_pool());
  thrust::sort(thrust_policy(stream), device_begin(keys), device_end(keys));
  CHECK(scope.device_usage().peak_bytes >= keys.size_bytes());
  CHECK(std::ranges::is_sorted(to_host(keys, stream)));
}

TEST_CASE("a device_vector grows, moves and swaps with its pool") {
  const Stream stream = Stream::create();
  const DevicePool first;
  const DevicePool second;
  {
    Vector a(10, 1, ThrustAllocator<int>(stream, first));
    Vector b(20, 2, ThrustAllocator<int>(stream, second));
    a.resize(1000, 3);
    CHECK((a.front() == 1 && a.back() == 3));
    CHECK(first.stats().live_bytes == a.capacity() * sizeof(int));

    a.swap(b);
    CHECK(a.get_allocator().pool() == second);
    b = std::move(a);
    CHECK((b.size() == 20 && b.back() == 2));
    CHECK(first.stats().live_bytes == 0);
    CHECK(Vector(5, 4).back() == 4);
  }
  CHECK(second.stats().live_bytes == 0);
}

TEST_CASE("a device_vector gets no block that its stream still uses") {
  const Stream stream = Stream::create();
  const ThrustAllocator<int> allocator(stream, DevicePool());
  const Hold hold(stream);
  const int* const freed = DeviceBuffer<int>(10, stream, allocator.pool()).data();
  const auto data = allocator.allocate(10);
  CHECK(data.get() != freed);
  allocator.deallocate(data, 10);
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("a buffer is a span on the host and in a kernel") {
  const Stream stream = Stream::create();
  DeviceBuffer<int> x(10, stream);
  STATIC_CHECK(std::same_as<decltype(as_span(std::as_const(x))), cuda::std::span<const int>>);
  CHECK(as_span(x.subview(4)).data() == x.data() + 4);
  write_size<<<1, 1, 0, stream>>>(x.subview(4));
  CHECK(read_value(x, 9, stream) == 6);
}

}  // namespace gpubuf::test

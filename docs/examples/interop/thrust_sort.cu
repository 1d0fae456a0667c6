// Thrust's scratch, a thrust::device_vector and CUB's temporary storage, all from one pool.
#include <thrust/device_vector.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

#include <cstdio>
#include <cub/device/device_reduce.cuh>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/thrust.hpp>

#include "check.hpp"

using namespace gpubuf;

int largest_of(cuda::std::span<const int> keys, const Stream& stream, const DevicePool& pool) {
  const int count = static_cast<int>(keys.size());
  DeviceBuffer<int> largest(1, stream, pool);

  std::size_t bytes = 0;
  check(cub::DeviceReduce::Max(nullptr, bytes, keys.data(), largest.data(), count, stream));
  DeviceBuffer<std::byte> scratch(bytes, stream, pool);
  check(cub::DeviceReduce::Max(scratch.data(), bytes, keys.data(), largest.data(), count, stream));

  return read_value(largest, 0, stream);
}

int main() {
  constexpr int count = 1 << 20;
  const Stream stream = Stream::create();
  const DevicePool pool;

  DeviceBuffer<int> keys(count, stream, pool);
  const auto policy = thrust_policy(stream, pool);
  thrust::sequence(policy, device_begin(keys), device_end(keys), count, -1);
  thrust::sort(policy, device_begin(keys), device_end(keys));

  expect(std::ranges::is_sorted(to_host(keys, stream)), "the keys are sorted");
  expect(largest_of(as_span(keys), stream, pool) == count, "CUB finds the largest key");

  const ThrustAllocator<int> allocator(stream, pool);
  thrust::device_vector<int, ThrustAllocator<int>> vector(count, 7, allocator);

  expect(vector.back() == 7, "the vector is filled");
  expect(pool.stats().live_bytes == 2 * keys.size_bytes(), "the vector is in the pool");
  std::printf("sorted %d keys; the pool's peak was %zu bytes\n", count,
              pool.stats().peak_live_bytes);
}

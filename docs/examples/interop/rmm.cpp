// RMM allocates from a DevicePool, and a DeviceBuffer from one of RMM's resources.
#include <cstdio>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/memory_resource.hpp>
#include <rmm/device_uvector.hpp>
#include <rmm/mr/cuda_async_memory_resource.hpp>
#include <rmm/mr/per_device_resource.hpp>

#include "check.hpp"

using namespace gpubuf;

void rmm_on_the_pool(const Stream& stream) {
  const DevicePool pool;
  {
    rmm::mr::set_current_device_resource(PoolResource(pool));
    rmm::device_uvector<int> vector(1000, cuda::stream_ref(stream.get()));

    fill_async(borrow(vector.data(), vector.size()), 7, stream);
    vector.resize(2000, cuda::stream_ref(stream.get()));
    expect(all_equal(borrow(vector.data(), 1000), 7, stream), "the vector kept its elements");
    expect(pool.stats().live_bytes >= 2000 * sizeof(int), "the vector is in the pool");
  }
  rmm::mr::reset_current_device_resource();
  expect(pool.stats().live_bytes == 0, "the vector went back to the pool");
}

void buffer_on_rmm(const Stream& stream) {
  rmm::mr::cuda_async_memory_resource resource;
  using FromRmm = ResourcePolicy<rmm::device_async_resource_ref>;
  DeviceBuffer<int, Owning, FromRmm> x(1000, stream, FromRmm(resource));

  fill_async(x, 8, stream);
  expect(all_equal(x, 8, stream), "RMM's memory can be written and read");
  x.reset();
  drain();
}

int main() {
  const Stream stream = Stream::create();
  rmm_on_the_pool(stream);
  buffer_on_rmm(stream);
  std::puts("RMM used the pool, and a buffer used RMM");
}

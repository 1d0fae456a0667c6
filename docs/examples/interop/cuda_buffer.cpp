// A cuda::buffer, of CCCL 3.2 or later, that allocates from a DevicePool.
#include <cstdio>
#include <cuda/buffer>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/memory_resource.hpp>

#include "check.hpp"

using namespace gpubuf;

int main() {
  const Stream stream = Stream::create();
  const DevicePool pool;
  {
    const PoolResource resource(pool);
    auto buffer = cuda::make_buffer<int>(stream.get(), resource, 1000, cuda::no_init);

    const DeviceView<int> view = borrow(buffer.data(), buffer.size());
    fill_async(view, 7, stream);
    expect(all_equal(view, 7, stream), "the buffer can be written and read");
    expect(pool.stats().live_bytes >= view.size_bytes(), "the buffer is in the pool");
  }
  expect(pool.stats().live_bytes == 0, "the buffer went back to the pool");
  std::printf("cuda::buffer of CCCL %d.%d used the pool\n", CCCL_MAJOR_VERSION, CCCL_MINOR_VERSION);
}

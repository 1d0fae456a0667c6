// compute-sanitizer example-sanitizer-gpu [correct | overrun | use-after-free]
//
// The faults stay inside the pool's own memory, so without the sanitizer nothing notices them.
#include <cstdio>
#include <gpubuf/gpubuf.hpp>
#include <string_view>

#include "check.hpp"

using namespace gpubuf;

__global__ void write_one(int* data, std::size_t index) { data[index] = 1; }

__global__ void write_late(DeviceView<int> view) {
  for (const long long start = clock64(); clock64() - start < 5'000'000;) continue;
  for (std::size_t i = threadIdx.x; i < view.size(); i += blockDim.x) view[i] = 2;
}

// Dropping a buffer under a queued kernel is correct, on its home stream or on an announced one.
void reuse_blocks(const Stream& home) {
  const Stream other = Stream::create();
  for (const std::size_t count : {1, 25, 64, 1000, 100'000, 64, 1}) {
    for (const Stream& stream : {home, other}) {
      DeviceBuffer<int> x(count, home);
      x.use_on(stream);
      write_late<<<1, 256, 0, stream>>>(x);
    }
    DeviceBuffer<int> y(count, home);
    fill_async(y, 3, home);
    expect(all_equal(y, 3, home), "a reused block holds what was written last");
  }
}

int main(int argc, char** argv) {
  const std::string_view mode = argc > 1 ? argv[1] : "correct";
  const Stream stream = Stream::create();
  DeviceBuffer<int> x(64, stream);  // exactly 256 bytes, so rounding leaves no gap after it
  DeviceBuffer<int> neighbour(64, stream);

  if (mode == "overrun") {
    write_one<<<1, 1, 0, stream>>>(x.data(), x.size());
  } else if (mode == "use-after-free") {
    int* const stale = x.data();
    x.reset();
    write_one<<<1, 1, 0, stream>>>(stale, 0);
  } else {
    expect(mode == "correct", "the mode is correct, overrun or use-after-free");
    reuse_blocks(stream);
    DeviceBuffer<int>(std::size_t{64} << 20, stream).reset();
    stream.synchronize();
    DevicePool::default_pool().trim();
    write_one<<<1, 1, 0, stream>>>(x.data(), x.size() - 1);
  }
  const cudaError_t result = cudaDeviceSynchronize();
  std::printf("the kernels ended with %s\n", cudaGetErrorName(result));
  return result == cudaSuccess ? 0 : 1;
}

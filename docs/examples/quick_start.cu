#include <gpubuf/gpubuf.hpp>
using namespace gpubuf;

__global__ void twice(DeviceView<float> x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }

int main() {
  const Stream stream = Stream::create();
  const PinnedVector<float> input(1024, 1.5f);       // std::vector with a PinnedAllocator
  DeviceBuffer<float> x = to_device(input, stream);  // from a stream-ordered pool
  launch(twice, {4, 256}, stream, x);
  return to_host(x, stream).back() == 3.0f ? 0 : 1;
}

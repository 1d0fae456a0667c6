#include <gpubuf/gpubuf.hpp>
#include <vector>

int main() {
  using namespace gpubuf;
  const Stream stream = Stream::create();
  const std::vector<float> input(1 << 20, 1.0f);

  DeviceBuffer<float> x = to_device(input, stream);  // from the pool; a large copy is staged
  DeviceView<float> tail = x.subview(1000);          // checked; also a kernel's argument
  fill_async(tail, 2.0f, stream);

  const HostVector<float> output = to_host(x, stream);  // complete on return
  return output.front() == 1.0f && output.back() == 2.0f ? 0 : 1;
}  // x is freed in stream order, with no wait for the GPU

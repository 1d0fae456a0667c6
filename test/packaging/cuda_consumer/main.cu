#include <gpubuf/gpubuf.hpp>

__global__ void scale(gpubuf::DeviceView<float> x, float factor) {
  for (float& value : x) value *= factor;
}

int main() {
  const gpubuf::Stream stream = gpubuf::Stream::create();
  auto x = gpubuf::DeviceBuffer<float>::filled(10, 1.0f, stream);
  launch(scale, {1, 1}, stream, x, 2.0f);
  return read_value(x, 9, stream) == 2.0f ? 0 : 1;
}

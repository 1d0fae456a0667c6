// error: a const buffer needs one to const elements
#include <gpubuf/launch.hpp>

using namespace gpubuf;

void kernel(float* data);

void run(const DeviceBuffer<float>& x, const Stream& stream) { launch(kernel, {1, 1}, stream, x); }

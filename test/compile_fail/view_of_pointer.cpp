// error: borrow\(pointer, count\)
#include <gpubuf/device_buffer.hpp>

using namespace gpubuf;

DeviceView<float> wrap(float* data) { return DeviceView<float>(data, 1000); }

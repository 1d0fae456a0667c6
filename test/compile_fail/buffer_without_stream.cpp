// error: needs a stream
#include <gpubuf/device_buffer.hpp>

using namespace gpubuf;

DeviceBuffer<float> y(1000);

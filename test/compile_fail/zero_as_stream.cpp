// error: zeroed.*Stream::legacy\(\)
#include <gpubuf/device_buffer.hpp>

using namespace gpubuf;

DeviceBuffer<int> counts(1000, 0);

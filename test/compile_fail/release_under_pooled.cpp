// error: !.*pooled
#include <gpubuf/device_buffer.hpp>

using namespace gpubuf;

int* leak(DeviceBuffer<int>& buffer) { return buffer.release(); }

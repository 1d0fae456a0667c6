// error: deleted
#include <gpubuf/device_buffer.hpp>

using namespace gpubuf;

DeviceView<const int> dangle(const Stream& stream) { return DeviceBuffer<int>(1, stream); }

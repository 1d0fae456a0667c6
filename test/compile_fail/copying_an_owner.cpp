// error: deleted
#include <gpubuf/device_buffer.hpp>

using namespace gpubuf;

DeviceBuffer<int> copy(const DeviceBuffer<int>& buffer) { return buffer; }

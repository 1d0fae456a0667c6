// error: deleted.*subview
#include <gpubuf/device_buffer.hpp>

using namespace gpubuf;

void dangle(const Stream& stream) { DeviceBuffer<int>(1, stream).subview(0, 1); }

// error: is_const_v
#include <gpubuf/fill.hpp>

using namespace gpubuf;

void clear(const DeviceBuffer<int>& buffer, const Stream& stream) { fill_async(buffer, 0, stream); }

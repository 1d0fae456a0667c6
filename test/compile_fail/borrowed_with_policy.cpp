// error: frees nothing, so its policy must be NoDealloc
#include <gpubuf/device_buffer.hpp>

using namespace gpubuf;

DeviceBuffer<int, Borrowed, Malloc> buffer;

// error: An Owning buffer needs Pooled, MallocAsync, Malloc or
#include <gpubuf/device_buffer.hpp>

using namespace gpubuf;

DeviceBuffer<int, Owning, NoDealloc> buffer;

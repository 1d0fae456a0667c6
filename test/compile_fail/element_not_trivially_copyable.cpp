// error: must be trivially copyable
#include <gpubuf/device_buffer.hpp>
#include <string>

using namespace gpubuf;

DeviceBuffer<std::string> buffer;

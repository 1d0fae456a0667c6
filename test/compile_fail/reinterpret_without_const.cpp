// error: cannot take const away
#include <gpubuf/device_buffer.hpp>

using namespace gpubuf;

void strip(DeviceView<const int> view) { static_cast<void>(view.reinterpret_as<char>()); }

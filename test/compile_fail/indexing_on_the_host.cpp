// error: operator\[\]|subscript operator
#include <gpubuf/device_buffer.hpp>

using namespace gpubuf;

int first(DeviceView<int> view) { return view[0]; }

// error: std::vector<bool> is not contiguous
#include <gpubuf/copy.hpp>

using namespace gpubuf;

void download(DeviceView<bool> flags, const Stream& stream) {
  static_cast<void>(to_host(flags, stream));
}

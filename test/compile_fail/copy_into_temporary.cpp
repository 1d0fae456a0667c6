// error: Lasting
#include <gpubuf/copy.hpp>
#include <vector>

using namespace gpubuf;

void download(DeviceView<int> device, const Stream& stream) {
  copy_async(device, std::vector<int>(device.size()), stream);
}

// error: SameElements
#include <gpubuf/copy.hpp>
#include <vector>

using namespace gpubuf;

void upload(const std::vector<double>& host, DeviceView<float> device, const Stream& stream) {
  copy_async(host, device, stream);
}

// error: Lasting
#include <gpubuf/copy_batch.hpp>
#include <vector>

using namespace gpubuf;

void add(CopyBatch& batch, DeviceView<int> device) {
  batch.add(std::vector<int>(device.size()), device);
}

// error: TouchesDevice
#include <gpubuf/copy.hpp>
#include <vector>

using namespace gpubuf;

void move(const std::vector<int>& from, std::vector<int>& to, const Stream& stream) {
  copy_async(from, to, stream);
}

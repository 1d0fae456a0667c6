#include <gpubuf/gpubuf.hpp>

#include <algorithm>
#include <vector>

int main() {
  const std::vector<int> values{2, 3, 5, 7, 11};
  const gpubuf::Stream stream = gpubuf::Stream::create();
  const auto on_device = gpubuf::to_device(values, stream);
  const auto back = gpubuf::to_host(on_device, stream);
  return std::equal(values.begin(), values.end(), back.begin(), back.end()) ? 0 : 1;
}

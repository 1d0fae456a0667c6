// Finds a read of uninitialised memory with `poison`, and measures a step with a MemoryScope.
#include <cmath>
#include <cstdio>
#include <gpubuf/gpubuf.hpp>

#include "check.hpp"

using namespace gpubuf;

int main() {
  const Stream stream = Stream::create();

  set_debug({.poison = true, .log = true});
  DeviceBuffer<float> x(1000, stream);
  fill_async(x.subview(0, 999), 1.0f, stream);
  expect(std::isnan(read_value(x, 999, stream)), "the element that was left out is a NaN");

  const MemoryScope scope("step");
  DeviceBuffer<float> kept(1000, stream);
  DeviceBuffer<float>(5000, stream).reset();
  const MemoryUsage usage = scope.device_usage();  // change_bytes 4000, peak_bytes 24000

  std::printf("the step kept %td bytes and needed %zu\n", usage.change_bytes, usage.peak_bytes);
  expect(usage.change_bytes == 4000 && usage.peak_bytes == 24000, "the scope is exact");
}

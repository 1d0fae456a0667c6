// Prints buffers, streams and statistics with fmt.
#include <gpubuf/format.hpp>
#include <gpubuf/gpubuf.hpp>

using namespace gpubuf;

int main() {
  const Stream stream = Stream::create();
  const DevicePool pool;
  DeviceBuffer<float> x(1000, stream, pool);
  fmt::print("{}\n{}\n{}\n{}\n", x, x.subview(500), stream, pool.stats());
}

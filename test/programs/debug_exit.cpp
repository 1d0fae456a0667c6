// Frees all that it makes, the last of it during exit. With the argument "leak", it loses two
// blocks.
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/label.hpp>
#include <string_view>

using namespace gpubuf;

// Constructed before the library's first call, and so destroyed after its exit handlers.
DeviceBuffer<char> pooled;
DeviceBuffer<char, Owning, MallocAsync> from_driver_pool;
PinnedVector<char> pinned;

DeviceBuffer<char>* lost_buffer = nullptr;
PinnedVector<char>* lost_vector = nullptr;

int main(int argc, char** argv) {
  const Stream stream = Stream::create();
  pooled = DeviceBuffer<char>(100, stream);
  from_driver_pool = DeviceBuffer<char, Owning, MallocAsync>(200, stream);
  {
    const Label label("inputs");
    pinned.resize(300);
  }
  static const DeviceBuffer<char, Owning, Malloc> local(400, stream);
  if (argc > 1 && std::string_view(argv[1]) == "leak") {
    lost_buffer = new DeviceBuffer<char>(1000, stream);
    lost_vector = new PinnedVector<char>(234);
  }
}

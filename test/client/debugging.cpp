#include <gpubuf/debug.hpp>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/memory_scope.hpp>

#include "client.hpp"

using namespace gpubuf;

static_assert(poison_new != poison_freed);

void client::use_debugging() {
  const DebugOptions options{
      .poison = true, .streams = false, .leaks = true, .log = false, .trace = ""};
  const DebugOptions previous = set_debug(parse_debug_options("poison,leaks"));
  EXPECT(debug_options() == options);
  {
    const Stream stream = Stream::create();
    const MemoryScope everything("everything");
    const MemoryScope one_pool("one pool", DevicePool::default_pool());
    const DeviceBuffer<unsigned char> buffer(100, stream);
    EXPECT(read_value(buffer, 0, stream) == poison_new && !leak_report().empty());

    const MemoryUsage usage = one_pool.device_usage();
    EXPECT(usage.change_bytes == 100 && usage.peak_bytes == 100);
    EXPECT(usage.allocations == 1 && usage.frees == 0);
    EXPECT(everything.label() == "everything" && everything.pinned_usage() == MemoryUsage());
  }
  set_debug(previous);
}

// The code of docs/graphs.md, and of growing and sleeping.
#include <cstdio>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/graph.hpp>
#include <gpubuf/growable.hpp>
#include <map>
#include <vector>

using namespace gpubuf;

int main() {
  const Stream stream = Stream::create();
  const DevicePool pool({.backing = Backing::virtual_memory});

  DeviceBuffer<int> input(4096, stream, pool), output(4096, stream, pool);
  const GraphMemory memory;
  std::map<std::size_t, Graph> steps;
  for (const std::size_t batch : {1024U, 2048U, 4096U}) {
    steps[batch] = Graph::capture(stream, memory, [&] {
      DeviceBuffer<int> temporary(batch, stream, pool);
      copy_async(input.subview(0, batch), temporary, stream);
      copy_async(temporary, output.subview(0, batch), stream);
    });
  }
  fill_async(input, 7, stream);
  steps[2048].launch(stream);

  DeviceBuffer<int, Owning, Growable> cache(0, stream, Growable{.max_bytes = 1 << 30});
  append(cache, {1, 2, 3}, stream);  // cache.data() is as it was

  pool.sleep();  // the device is free for another job
  pool.wake();   // every buffer, pointer and graph works again

  append(cache, output.subview(2047, 1), stream);
  steps[4096].launch(stream);
  append(cache, output.subview(4095, 1), stream);
  const bool is_right = to_host(cache, stream) == std::vector{1, 2, 3, 7, 7};
  std::puts(is_right ? "verified" : "wrong data");
  return is_right ? 0 : 1;
}

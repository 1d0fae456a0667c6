// Fills buffers with static storage in main, and exits with work still queued. With the argument
// "reset", which is for the simulator, it tears the context down first.
#include <gpubuf/gpubuf.hpp>
#include <memory>
#include <string_view>
#include <vector>

using namespace gpubuf;

namespace {

Stream stream;
Event event;
DeviceBuffer<int> pooled;
DeviceBuffer<int> in_own_pool;
DeviceBuffer<int, Owning, MallocAsync> from_driver_pool;
DeviceBuffer<int, Owning, Malloc> from_malloc;
SharedBuffer<int> shared;
SharedBuffer<int> from_outside;
PinnedVector<int> pinned;
PinnedBuffer<int> in_own_pinned_pool;
thread_local DeviceBuffer<int> of_this_thread;

SharedBuffer<int> wrap_new_memory(std::size_t count) {
  const auto owner = std::make_shared<DeviceBuffer<int>>(count, stream);
  return foreign(owner, owner->data(), count, stream);
}

}  // namespace

int main(int argc, char** argv) {
  constexpr std::size_t count = 256 << 10;  // enough to start the staging threads
  stream = Stream::create();
  const Stream other = Stream::create();
  pooled = to_device(std::vector<int>(count, 1), stream);
  in_own_pool = {count, other, DevicePool()};
  from_driver_pool = {count, stream};
  from_malloc = {count, Stream::legacy()};
  of_this_thread = {count, Stream::per_thread()};
  shared = pooled.clone().share();
  from_outside = wrap_new_memory(count);
  pinned.assign(count, 2);
  in_own_pinned_pool = PinnedBuffer<int>::zeroed(count, PinnedPool());
  static const DeviceBuffer<int> made_in_main(count, stream);

  copy_async(pinned, in_own_pool, stream);
  copy_async(in_own_pinned_pool, from_driver_pool, other);
  fill_async(from_malloc, 3, other);
  fill_async(from_outside, 4, other);
  made_in_main.use_on(other);
  wrap_new_memory(count).reset();  // a release that may be running as the process exits
  event = other.record();
  if (argc > 1 && std::string_view(argv[1]) == "reset") {
    drain();
    return cudaDeviceReset();
  }
}

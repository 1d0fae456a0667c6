// two_plugins MAKER FREER: allocates in one plug-in, unloads it, and frees in the other.
#include <dlfcn.h>

#include <cstdio>

#include "plugins/buffers.hpp"

namespace {

bool both_pools_hold(std::size_t bytes) {
  const std::size_t device = gpubuf::DevicePool::default_pool().stats().live_bytes;
  const std::size_t pinned = gpubuf::PinnedPool::default_pool().stats().live_bytes;
  if (device == bytes && pinned == bytes) return true;
  std::printf("%zu device and %zu pinned bytes are live, not %zu\n", device, pinned, bytes);
  return false;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  void* const maker = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  void* const freer = dlopen(argv[2], RTLD_NOW | RTLD_LOCAL);
  if (maker == nullptr || freer == nullptr) {
    std::puts("a plug-in did not load");
    return 2;
  }
  auto* const make = reinterpret_cast<decltype(&make_buffers)>(dlsym(maker, "make_buffers"));
  auto* const free = reinterpret_cast<decltype(&free_buffers)>(dlsym(freer, "free_buffers"));

  PluginBuffers* const buffers = make(1000);
  dlclose(maker);
  if (!both_pools_hold(1000 * sizeof(int))) return 1;
  free(buffers);
  dlclose(freer);
  gpubuf::drain();
  return both_pools_hold(0) ? 0 : 1;
}

// Drops what is released in the background, in a process that can start no thread.
#include <pthread.h>

#include <cstdio>
#include <gpubuf/gpubuf.hpp>
#include <memory>
#include <system_error>
#include <thread>

using namespace gpubuf;

namespace {

bool forbid_threads() {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, std::size_t{1} << 60);
  pthread_setattr_default_np(&attributes);
  try {
    std::thread([] {}).join();
  } catch (const std::system_error&) {
    return true;
  }
  return false;
}

bool is_known_to_cuda(const void* data) {
  cudaPointerAttributes attributes{};
  return cudaPointerGetAttributes(&attributes, data) == cudaSuccess &&
         attributes.type != cudaMemoryTypeUnregistered;
}

}  // namespace

int main() {
  const Stream stream = Stream::create();
  DeviceBuffer<int> memory(100, stream);
  if (!forbid_threads()) return std::puts("threads can still be started");

  const auto owner = std::make_shared<int>();
  foreign(owner, memory.data(), 100, stream).reset();
  const void* const pooled =
      DeviceBuffer<int>(100, stream, DevicePool({.backing = Backing::slabs})).data();
  const void* const pinned = PinnedVector<int>(100, PinnedPool()).data();
  drain();
  if (owner.use_count() != 1) return std::puts("the foreign owner was not released");
  if (is_known_to_cuda(pooled) || is_known_to_cuda(pinned))
    return std::puts("a pool was not released");
}

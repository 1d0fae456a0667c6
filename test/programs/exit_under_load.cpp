// Calls exit while eight threads, which catch nothing, are at work.
#include <chrono>
#include <cstdlib>
#include <gpubuf/gpubuf.hpp>
#include <string_view>
#include <thread>

using namespace gpubuf;

// Null on a GPU.
namespace gpubuf::sim {
[[gnu::weak]] void fail_every_call(std::string_view name, cudaError_t error);
}

namespace {

// What CUDA's own exit handler does, after the library's has run.
void shut_driver_down() {
  if (sim::fail_every_call != nullptr) sim::fail_every_call("", cudaErrorCudartUnloading);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
}

void work(const DevicePool& pool) {
  const Stream home = Stream::create();
  const Stream other = Stream::create();
  for (PinnedVector<int> pinned(1000);;) {
    const auto pooled = to_device_async(pinned, home, pool);
    const auto from_driver = to_device_async(pinned, other, MallocAsync());
    copy_async(pooled, pinned, other);
    other.synchronize();
  }
}

}  // namespace

int main() {
  std::atexit(shut_driver_down);
  const DevicePool pool({.max_bytes = 2 << 20});
  for (int i = 0; i < 8; ++i) std::thread(work, pool).detach();
  while (pool.stats().allocations < 200) std::this_thread::yield();
  std::exit(0);
}

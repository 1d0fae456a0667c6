// Forks with buffers alive. The child tries to allocate, then runs every destructor and exits.
#include <sys/wait.h>
#include <unistd.h>

#include <concepts>
#include <cstdio>
#include <gpubuf/gpubuf.hpp>
#include <memory>
#include <string_view>
#include <vector>

using namespace gpubuf;

namespace {

constexpr std::size_t count = 256 << 10;  // enough to start the staging threads

bool is_refused(std::invocable auto call) {
  try {
    call();
  } catch (const CudaError& error) {
    if (std::string_view(error.what()).find("fork") != std::string_view::npos) return true;
    std::printf("the error does not name the cause: %s\n", error.what());
    return false;
  }
  std::puts("a call in the child was not refused");
  return false;
}

}  // namespace

int main() {
  const Stream stream = Stream::create();
  const Stream other = Stream::create();
  const DevicePool pool;
  const std::vector<int> values(count, 7);
  DeviceBuffer<int> pooled = to_device(values, stream, pool);
  const auto from_driver_pool = to_device(values, stream, MallocAsync());
  const auto from_malloc = to_device(values, stream, Malloc());
  const auto from_outside = foreign(std::make_shared<int>(), pooled.data(), count, stream);
  foreign(std::make_shared<int>(), pooled.data(), count, stream).reset();
  auto pinned = PinnedBuffer<int>::zeroed(count, PinnedPool());
  other.wait(stream);
  copy_async(pooled, pinned, other);
  from_driver_pool.use_on(other);
  const Event event = other.record();

  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    drain();
    const bool refused =
        is_refused([&] { DeviceBuffer<int>(1, stream, pool).reset(); }) &&
        is_refused([&] { DeviceBuffer<int, Owning, Malloc>(1, stream).reset(); }) &&
        is_refused([&] { PinnedVector<int>(1).clear(); }) &&
        is_refused([&] { fill_async(pooled, 0, stream); }) &&
        is_refused([&] { Stream::create().synchronize(); });
    return refused ? 0 : 1;
  }

  int status = -1;
  if (child < 0 || waitpid(child, &status, 0) != child || status != 0) {
    std::printf("the child's status is %d\n", status);
    return 1;
  }
  event.synchronize();
  return pinned[count - 1] == 7 && to_host(from_malloc, stream) == values ? 0 : 2;
}

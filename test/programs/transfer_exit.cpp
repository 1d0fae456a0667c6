// Forks and exits while transfers wait for their stream, which a static destructor then waits for.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/transfer.hpp>
#include <optional>
#include <string_view>
#include <thread>
#include <vector>

using namespace gpubuf;

namespace {

constexpr std::size_t count = 1 << 20;

std::atomic<bool> is_open{false};

void hold(const Stream& stream) {
  is_open = false;
  const auto wait = [](void*) {
    while (!is_open) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  };
  cudaLaunchHostFunc(stream.get(), wait, nullptr);
}

/// Its destructor runs once exit has begun, and before CUDA ends.
struct LastWords {
  Stream stream = Stream::create();
  DeviceBuffer<int> device{count, stream};
  std::vector<int> back = std::vector<int>(count);
  Transfer transfer;
  pid_t parent = getpid();

  LastWords() = default;
  LastWords(const LastWords&) = delete;
  LastWords& operator=(const LastWords&) = delete;
  ~LastWords() {
    if (getpid() != parent) return;
    is_open = true;
    if (cudaStreamSynchronize(stream.get()) != cudaSuccess) std::puts("the stream failed");
  }
};

bool is_refused_for_fork(const Transfer& transfer) {
  try {
    transfer.wait();
  } catch (const CudaError& error) {
    return std::string_view(error.what()).find("fork") != std::string_view::npos;
  }
  return false;
}

}  // namespace

int main() {
  alarm(30);
  static LastWords last;
  const std::vector<int> values(count, 7);
  hold(last.stream);
  const Transfer up = start_copy(values, last.device, last.stream);
  last.transfer = start_copy(last.device, last.back, last.stream);

  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    return is_refused_for_fork(last.transfer) ? 0 : 1;  // and both destructors run
  }
  int status = -1;
  const bool has_ended_well = child > 0 && waitpid(child, &status, 0) == child && status == 0;
  is_open = true;
  last.transfer.wait();
  if (!has_ended_well || last.back != values) return 1;

  hold(last.stream);
  start_copy(std::vector<int>(count, 8), last.device, last.stream);
  last.transfer = start_copy(last.device, last.back, last.stream);
}

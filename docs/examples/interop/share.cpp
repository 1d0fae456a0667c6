// Two processes take turns on one Shareable buffer. IPC events order their work on the device, so
// neither host thread waits for the GPU before it hands over.
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/shareable.hpp>
#include <memory>

#include "check.hpp"

using namespace gpubuf;

using IpcEvent = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;

constexpr std::size_t count = 1 << 20;

/// Keep the result until the other process has waited for it.
IpcEvent hand_over(int channel, const Stream& stream) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming));
  IpcEvent owner(event, cudaEventDestroy);
  check(cudaEventRecord(event, stream));  // first: a wait sees only an earlier record
  cudaIpcEventHandle_t handle;
  check(cudaIpcGetEventHandle(&handle, event));
  expect(send(channel, &handle, sizeof handle, MSG_NOSIGNAL) == sizeof handle, "it is sent");
  return owner;
}

/// Makes `stream` wait for what the other process had queued when it handed over.
IpcEvent take_over(int channel, const Stream& stream) {
  cudaIpcEventHandle_t handle;
  expect(recv(channel, &handle, sizeof handle, MSG_WAITALL) == sizeof handle, "it arrives");
  cudaEvent_t event = nullptr;
  check(cudaIpcOpenEventHandle(&event, handle));
  IpcEvent owner(event, cudaEventDestroy);
  check(cudaStreamWaitEvent(stream, event));
  return owner;
}

void importer(int channel) {
  const Stream stream = Stream::create();

  SharedBuffer<int> y = import_memory<int>(receive_memory(channel), stream);
  IpcEvent theirs = take_over(channel, stream);
  copy_async(y.subview(0, count / 2), y.subview(count / 2), stream);
  const IpcEvent ours = hand_over(channel, stream);

  stream.synchronize();
  theirs.reset();
  // Each process lets go of the other's event before its own ends.
  shutdown(channel, SHUT_WR);
  char end = 0;
  expect(read(channel, &end, 1) == 0, "the exporter hangs up");
}

void exporter(int channel) {
  const Stream stream = Stream::create();

  DeviceBuffer<int, Owning, Shareable> x(count, stream);
  send_memory(channel, export_memory(x));
  fill_async(x, 0, stream);
  fill_async(x.subview(0, count / 2), 7, stream);
  const IpcEvent ours = hand_over(channel, stream);
  IpcEvent theirs = take_over(channel, stream);

  expect(all_equal(x, 7, stream), "the importer has copied one half to the other");
  theirs.reset();
  shutdown(channel, SHUT_WR);
  char end = 0;
  expect(read(channel, &end, 1) == 0, "the importer hangs up");
}

/// Starts this program again, since a forked child cannot use CUDA.
pid_t start_importer(int channel) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, channel, STDIN_FILENO);
  char self[] = "/proc/self/exe";
  char role[] = "importer";
  char* arguments[] = {self, role, nullptr};
  pid_t child = 0;
  const int failure = posix_spawn(&child, self, &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  expect(failure == 0, "the importer starts");
  return child;
}

int main(int argc, char**) {
  alarm(60);  // each process waits for the other
  if (argc > 1) {
    importer(STDIN_FILENO);
    return 0;
  }
  int ends[2];
  expect(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0, "there is a socket");
  const pid_t child = start_importer(ends[1]);
  close(ends[1]);
  exporter(ends[0]);
  int status = 0;
  expect(waitpid(child, &status, 0) == child && status == 0, "the importer succeeds");
  std::puts("two processes took turns on one buffer");
}

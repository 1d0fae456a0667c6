// One process lends a Malloc buffer to another, which opens it as a SharedBuffer and writes to it.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <gpubuf/gpubuf.hpp>
#include <memory>

#include "check.hpp"

using namespace gpubuf;

constexpr std::size_t count = 1 << 20;

void borrower() {
  alarm(60);  // the lender waits for this process
  cudaIpcMemHandle_t handle;
  expect(std::fread(&handle, sizeof(handle), 1, stdin) == 1, "a handle arrives");
  const Stream stream = Stream::create();

  void* data = nullptr;
  check(cudaIpcOpenMemHandle(&data, handle, cudaIpcMemLazyEnablePeerAccess));
  std::shared_ptr<void> mapping(data, cudaIpcCloseMemHandle);
  SharedBuffer<int> shared = foreign<int>(std::move(mapping), data, count, stream);

  expect(all_equal(shared, 1, stream), "the lender's values are visible");
  fill_async(shared, 2, stream);
  shared.reset();
  drain();  // the fill ends, and then the mapping is closed
}

/// Starts this program again, since a forked child cannot use CUDA.
bool run_borrower(const cudaIpcMemHandle_t& handle) {
  int ends[2];
  expect(pipe(ends) == 0 && write(ends[1], &handle, sizeof(handle)) == sizeof(handle),
         "the handle goes into a pipe");
  close(ends[1]);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
  char self[] = "/proc/self/exe";
  char role[] = "borrower";
  char* arguments[] = {self, role, nullptr};
  pid_t child = 0;
  const int failure = posix_spawn(&child, self, &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[0]);

  int status = 0;
  return failure == 0 && waitpid(child, &status, 0) == child && status == 0;
}

void lender() {
  const Stream stream = Stream::create();
  DeviceBuffer<int, Owning, Malloc> x(count, stream);
  fill_async(x, 1, stream);
  stream.synchronize();  // streams order nothing between processes

  cudaIpcMemHandle_t handle;
  check(cudaIpcGetMemHandle(&handle, x.data()));
  expect(run_borrower(handle), "the borrower succeeds");
  expect(all_equal(x, 2, stream), "the borrower's values are visible");
  std::puts("a second process read and wrote the buffer");
}

int main(int argc, char**) { argc > 1 ? borrower() : lender(); }

// What the library's threads take over from the caller that happens to start them.
#include <sys/resource.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <csignal>
#include <future>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/transfer.hpp>

#include "file/scratch_file.hpp"
#include "support/data.hpp"
#include "support/runtime.hpp"
#include "support/sim/alone.hpp"
#include "support/staging.hpp"

namespace gpubuf::test {
namespace {

struct ThreadTraits {
  int nice = getpriority(PRIO_PROCESS, 0);
  bool takes_signals = [] {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    return sigismember(&blocked, SIGTERM) == 0;
  }();
};

/// Of the thread that serves transfers.
ThreadTraits traits_in_transfer(const File& file, const Stream& stream) {
  DeviceBuffer<std::byte> device(file.size(), stream);
  ThreadTraits traits;
  const auto note = [&](std::size_t, std::size_t) { traits = {}; };
  start_copy(file.range().with_progress(note), device, stream).wait();
  return traits;
}

int threads_at(int nice) {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task"))
    count +=
        getpriority(PRIO_PROCESS, static_cast<id_t>(std::stoi(task.path().filename()))) == nice;
  return count;
}

TEST_CASE("the library's threads take no signal, and a caller gets none of lower priority") {
  RUN_ALONE();
  skip_without_workers();
  const int usual = ThreadTraits().nice;
  if (usual == 19) SKIP("there is no lower priority than this process's");
  const Stream stream = Stream::create();
  const auto values = pattern<std::byte>(32 * mib);
  const ScratchFile scratch(pattern<std::byte>(mib));
  const File file = File::open(scratch.path());
  std::async(std::launch::async, [&] {
    setpriority(PRIO_PROCESS, 0, 19);
    to_device(values, stream).reset();
    traits_in_transfer(file, stream);
  }).get();

  const int before = threads_at(usual);
  to_device(values, stream).reset();
  CHECK(threads_at(usual) > before);
  const ThreadTraits traits = traits_in_transfer(file, stream);
  CHECK(traits.nice == usual);
  CHECK_FALSE(traits.takes_signals);
}

}  // namespace
}  // namespace gpubuf::test

// A File beside the program's own locks and leases.
#include <fcntl.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <csignal>
#include <future>
#include <gpubuf/file.hpp>

#include "file/scratch_file.hpp"
#include "support/runtime.hpp"

namespace gpubuf::test {
namespace {

std::ptrdiff_t descriptor_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

TEST_CASE("the end of a File leaves the lock on the descriptor that it was made from") {
  const ScratchFile scratch;
  const auto is_locked = [&] {
    struct flock range {};
    range.l_type = F_WRLCK;
    return fcntl(scratch.descriptor(), F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
  };
  const std::ptrdiff_t before = descriptor_count();
  if (lockf(scratch.descriptor(), F_LOCK, 0) != 0 || !is_locked())
    SKIP("this system cannot show a process its own locks");
  for (int i = 0; i < 10; ++i) CHECK(File::from_descriptor(scratch.descriptor()).size() == 0);
  CHECK(is_locked());
  CHECK(descriptor_count() <= before + 1);
  REQUIRE(lockf(scratch.descriptor(), F_ULOCK, 0) == 0);
  CHECK(File::open(scratch.path()).size() == 0);
  CHECK(descriptor_count() <= before);
}

TEST_CASE("opening a file waits for the holder of a lease on it") {
  const ScratchFile scratch;
  const int holder = scratch.descriptor();
  if (fcntl(holder, F_SETLEASE, F_WRLCK) != 0) SKIP("this file system has no leases");
  REQUIRE(fcntl(holder, F_SETSIG, SIGURG) == 0);  // which is ignored, unlike SIGIO
  auto giver = std::async(std::launch::async, [&] {
    return eventually([&] { return fcntl(holder, F_GETLEASE) != F_WRLCK; }) &&
           fcntl(holder, F_SETLEASE, F_UNLCK) == 0;
  });
  CHECK_NOTHROW(File::open(scratch.path()));
  CHECK(giver.get());
}

}  // namespace
}  // namespace gpubuf::test

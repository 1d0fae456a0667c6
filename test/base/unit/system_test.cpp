#include "base/system.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <cerrno>
#include <cmath>
#include <filesystem>
#include <fstream>

namespace {

thread_local bool has_many_cpus = false;

}  // namespace

// Stands in for the C library's. A large machine refuses a mask that is too small for its CPUs.
extern "C" int sched_getaffinity(pid_t pid, std::size_t bytes, cpu_set_t* set) noexcept {
  CPU_ZERO_S(bytes, set);
  if (!has_many_cpus) return syscall(SYS_sched_getaffinity, pid, bytes, set) < 0 ? -1 : 0;
  if (bytes < CPU_ALLOC_SIZE(4096)) return errno = EINVAL, -1;
  CPU_SET_S(4000, bytes, set);
  return 0;
}

namespace gpubuf::detail {

TEST_CASE("the affinity mask is read on a machine with more than 1,024 CPUs") {
  has_many_cpus = true;
  const CpuMask mask = CpuMask::of_this_thread();
  has_many_cpus = false;
  CHECK(mask.usable_cpus() == 1);
  CHECK_FALSE(mask == CpuMask());
}

TEST_CASE("a cgroup's memory.high bounds the memory as memory.max does") {
  const auto mount =
      std::filesystem::temp_directory_path() / ("gpubuf-cgroup-" + std::to_string(getpid()));
  std::filesystem::create_directory(mount);
  const auto limit_with = [&](const char* max, const char* high) {
    std::ofstream(mount / "memory.max") << max;
    std::ofstream(mount / "memory.high") << high;
    return cgroup_memory_limit(mount.c_str());
  };
  CHECK(limit_with("max", "1000") == 1000);
  CHECK(limit_with("2000", "1000") == 1000);
  CHECK(limit_with("500", "1000") == 500);
  CHECK(std::isinf(limit_with("max", "max")));
  std::filesystem::remove_all(mount);
}

TEST_CASE("the room in a cgroup leaves out what other processes hold, but not the page cache") {
  const auto mount =
      std::filesystem::temp_directory_path() / ("gpubuf-room-" + std::to_string(getpid()));
  std::filesystem::create_directories(mount / "memory");
  CHECK(std::isinf(cgroup_memory_room(mount.c_str())));
  std::ofstream(mount / "memory/memory.limit_in_bytes") << 1000;
  std::ofstream(mount / "memory/memory.usage_in_bytes") << 900;
  std::ofstream(mount / "memory/memory.stat") << "inactive_file 1\ntotal_inactive_file 30\n";
  CHECK(cgroup_memory_room(mount.c_str()) == 130);
  std::filesystem::remove_all(mount / "memory");
  std::ofstream(mount / "memory.max") << 1024;
  std::ofstream(mount / "memory.current") << 1000;
  std::ofstream(mount / "memory.stat") << "anon 960\ninactive_file 30\nactive_file 10\n";
  CHECK(cgroup_memory_room(mount.c_str()) == 64);
  std::filesystem::remove_all(mount);
}

}  // namespace gpubuf::detail

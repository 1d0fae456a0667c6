// Looks at which pinned memory a forked child has.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <fstream>
#include <gpubuf/gpubuf.hpp>
#include <string>
#include <vector>

using namespace gpubuf;

namespace {

constexpr std::size_t bytes = 8 << 20;

bool is_mapped(const void* data) {
  const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  return msync(reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(data) / page * page), 1,
               MS_ASYNC) == 0;
}

// Of the mappings that Linux leaves out of a child.
std::size_t bytes_not_inherited() {
  std::ifstream maps("/proc/self/smaps");
  std::size_t total = 0;
  std::size_t size = 0;
  for (std::string line; std::getline(maps, line);) {
    if (line.starts_with("Size:")) size = std::stoul(line.substr(5)) << 10;
    if (line.starts_with("VmFlags:") && line.find(" dc") != std::string::npos) total += size;
  }
  return total;
}

bool holds_in_child(std::predicate auto condition) {
  const pid_t child = fork();
  if (child == 0) _exit(condition() ? 0 : 1);
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

int main() {
  const Stream stream = Stream::create();
  const PinnedPool pool({.all_uses_announced = true});
  const std::size_t at_start = bytes_not_inherited();
  const PinnedVector<char> live(bytes, 1, pool);
  // An older Linux would take a shared page from the GPU when the parent next writes it.
  if (bytes_not_inherited() < at_start + bytes) return std::puts("pinned pages would be shared");
  const PinnedVector<char> left_out(bytes, 2, PinnedPool({.inherit_on_fork = false}));
  const void* const unused = PinnedVector<char>(bytes, 3, pool).data();
  if (!holds_in_child(
          [&] { return live.back() == 1 && !is_mapped(unused) && !is_mapped(left_out.data()); })) {
    return std::puts("the child has more or less than the live blocks");
  }
  const PinnedVector<char> reused(bytes, 4, pool);
  if (reused.data() != unused || !holds_in_child([&] { return reused.back() == 4; })) {
    return std::puts("a region that is in use again is still left out");
  }

  const std::vector<char> pageable(bytes);
  DeviceBuffer<char> device(bytes, stream);
  const std::size_t before = bytes_not_inherited();
  copy_sync(pageable, device, stream);
  if (bytes_not_inherited() < before + staging_stats().reserved_bytes)
    return std::puts("staging memory is inherited");
}

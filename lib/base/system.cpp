#include "base/system.hpp"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <concepts>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

namespace gpubuf::detail {
namespace {

constexpr double no_limit = std::numeric_limits<double>::infinity();

// Fixed buffers throughout: callers cannot throw.
using Path = std::array<char, 1024>;

// The first two numbers in a file; -1 for what is missing, or is a word such as "max".
std::array<double, 2> read_numbers(const char* root, const char* folder, const char* name) {
  std::array<char, 3 * sizeof(Path)> path{};
  std::snprintf(path.data(), path.size(), "%s%s/%s", root, folder, name);
  std::array<long long, 2> numbers{-1, -1};
  if (const CFile file{std::fopen(path.data(), "re")}) {
    if (std::fscanf(file.get(), "%lld %lld", numbers.data(), &numbers[1]) < 1) numbers[0] = -1;
  }
  return {static_cast<double>(numbers[0]), static_cast<double>(numbers[1])};
}

// The least that `limit_in` finds in any of this process's cgroups, or in one above them.
template <std::invocable<const char*> LimitIn>
double tightest(LimitIn limit_in) {
  double least = limit_in("");
  const CFile groups{std::fopen("/proc/self/cgroup", "re")};
  for (Path line{}; groups && std::fgets(line.data(), sizeof(line), groups.get()) != nullptr;) {
    line[std::strcspn(line.data(), "\n")] = '\0';
    char* const folder = std::strchr(line.data(), '/');
    while (folder != nullptr && *folder != '\0') {
      least = std::min(least, limit_in(folder));
      *std::strrchr(folder, '/') = '\0';
    }
  }
  return least;
}

// The number after `field`, on a line of its own.
std::optional<double> read_field(const std::string& path, std::string_view field) {
  std::ifstream lines(path);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(field)) return std::strtod(line.c_str() + field.size(), nullptr);
  }
  return std::nullopt;
}

// `old_mount` is that of cgroup v1.
double memory_limit_in(const char* mount, const char* old_mount, const char* folder) {
  double least = no_limit;
  for (const double limit :
       {read_numbers(mount, folder, "memory.max")[0], read_numbers(mount, folder, "memory.high")[0],
        read_numbers(old_mount, folder, "memory.limit_in_bytes")[0]}) {
    if (limit > 0) least = std::min(least, limit);
  }
  return least;
}

double cpu_quota_in(const char* folder) {
  auto [quota, period] = read_numbers("/sys/fs/cgroup", folder, "cpu.max");
  if (quota <= 0) {
    quota = read_numbers("/sys/fs/cgroup/cpu", folder, "cpu.cfs_quota_us")[0];
    period = read_numbers("/sys/fs/cgroup/cpu", folder, "cpu.cfs_period_us")[0];
  }
  return quota > 0 && period > 0 ? quota / period : no_limit;
}

}  // namespace

CpuMask CpuMask::of_this_thread() noexcept {
  CpuMask mask;
  while (sched_getaffinity(0, mask.bytes_, mask.sets_.data()) != 0) {
    if (mask.bytes_ == sizeof(mask.sets_)) return {};
    mask.bytes_ *= 2;
  }
  return mask;
}

void CpuMask::apply_to_this_thread() const noexcept { sched_setaffinity(0, bytes_, sets_.data()); }

unsigned CpuMask::usable_cpus() const noexcept {
  static const double quota = std::floor(tightest(cpu_quota_in));
  const long in_mask = CPU_COUNT_S(bytes_, sets_.data());
  const long cpus = in_mask != 0 ? in_mask : sysconf(_SC_NPROCESSORS_ONLN);
  return static_cast<unsigned>(std::max(1.0, std::min(quota, static_cast<double>(cpus))));
}

bool CpuMask::operator==(const CpuMask& other) const noexcept {
  return bytes_ == other.bytes_ && CPU_EQUAL_S(bytes_, sets_.data(), other.sets_.data());
}

double cgroup_memory_limit(const char* mount) noexcept {
  Path old_mount{};
  std::snprintf(old_mount.data(), old_mount.size(), "%s/memory", mount);
  return tightest(
      [&](const char* folder) { return memory_limit_in(mount, old_mount.data(), folder); });
}

double cgroup_memory_room(const char* mount) {
  const std::string old_mount = std::string(mount) + "/memory";
  return tightest([&](const char* folder) {
    const double limit = memory_limit_in(mount, old_mount.c_str(), folder);
    if (limit == no_limit) return limit;
    double used = read_numbers(mount, folder, "memory.current")[0];
    const bool is_old = used < 0;
    if (is_old) used = read_numbers(old_mount.c_str(), folder, "memory.usage_in_bytes")[0];
    // Linux drops the page cache before it kills.
    const std::string table = (is_old ? old_mount : mount) + folder + "/memory.stat";
    for (const std::string field : {"active_file ", "inactive_file "})
      used -= read_field(table, is_old ? "total_" + field : field).value_or(0);
    return std::clamp(limit - used, 0.0, limit);
  });
}

std::size_t system_page_bytes() noexcept { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

std::size_t usable_memory() noexcept {
  static const double bytes =
      std::min(cgroup_memory_limit("/sys/fs/cgroup"), static_cast<double>(sysconf(_SC_PHYS_PAGES)) *
                                                          static_cast<double>(system_page_bytes()));
  return static_cast<std::size_t>(bytes);
}

std::size_t available_memory() {
  const double own = read_field("/proc/self/status", "RssAnon:").value_or(0) * 1024;
  const double free = read_field("/proc/meminfo", "MemAvailable:").value_or(no_limit) * 1024;
  const double rest = std::max(static_cast<double>(usable_memory()) - own, 0.0);
  return static_cast<std::size_t>(std::min({free, rest, cgroup_memory_room("/sys/fs/cgroup")}));
}

bool under_sanitizer() noexcept {
  static const bool found = [] {
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
      if (std::string_view(*entry).starts_with("NV_SANITIZER_INJECTION_")) return true;
    }
    return false;
  }();
  return found;
}

void prefer_node_of(const char* pci_bus_id, void* data, std::size_t bytes) noexcept {
  Path name{};
  for (std::size_t i = 0; pci_bus_id[i] != '\0' && i + 1 < name.size(); ++i) {
    name[i] = static_cast<char>(std::tolower(static_cast<unsigned char>(pci_bus_id[i])));
  }
  const double node = read_numbers("/sys/bus/pci/devices/", name.data(), "numa_node")[0];
  constexpr int mask_bits = std::numeric_limits<unsigned long>::digits;
  if (node < 0 || node >= mask_bits) return;
  const unsigned long mask = 1UL << static_cast<int>(node);
  syscall(SYS_mbind, data, bytes, MPOL_PREFERRED, &mask, mask_bits + 1, 0);  // a hint
}

}  // namespace gpubuf::detail

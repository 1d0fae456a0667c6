// What Linux says about this process, and the CPUs and memory that it may use.
#pragma once

#include <sched.h>

#include <array>
#include <cstddef>
#include <cstdio>
#include <memory>

namespace gpubuf::detail {

struct CloseFile {
  void operator()(std::FILE* file) const noexcept { std::fclose(file); }
};
using CFile = std::unique_ptr<std::FILE, CloseFile>;

/// A thread's affinity mask. cpu_set_t stops at 1,024 CPUs, and Linux refuses one that is too
/// small.
class CpuMask {
public:
  /// Empty, which stands for all, if the system does not say.
  static CpuMask of_this_thread() noexcept;

  /// A hint.
  void apply_to_this_thread() const noexcept;

  /// Its CPUs, capped by the cgroup's quota. At least 1.
  [[nodiscard]] unsigned usable_cpus() const noexcept;

  bool operator==(const CpuMask& other) const noexcept;

private:
  static constexpr std::size_t most_cpus = 8192;  // that Linux can be built for

  std::array<cpu_set_t, most_cpus / CPU_SETSIZE> sets_{};
  std::size_t bytes_ = sizeof(cpu_set_t);
};

std::size_t system_page_bytes() noexcept;

/// Physical memory, capped by the cgroup's limits.
std::size_t usable_memory() noexcept;

/// About how much more the process can have now without being killed for it.
std::size_t available_memory();

/// The tightest limit on this process's memory under a cgroup mount; infinite if there is none.
/// Pinned pages cannot be reclaimed, so `memory.high` bounds them as `memory.max` does.
double cgroup_memory_limit(const char* mount) noexcept;

/// What is left below those limits, beside all that other processes of the cgroups hold.
double cgroup_memory_room(const char* mount);

/// Whether compute-sanitizer started the process.
bool under_sanitizer() noexcept;

/// Asks for these untouched pages to be placed near a PCI device, if the system says where it is.
void prefer_node_of(const char* pci_bus_id, void* data, std::size_t bytes) noexcept;

}  // namespace gpubuf::detail

// What Linux says about this process, and the CPUs and memory that it may use.
#pragma once

#include <sched.h>

#include <cstddef>

namespace gpubuf::detail {

/// The CPUs in an affinity mask (all, if it is empty), capped by the cgroup's quota. At least 1.
unsigned usable_cpus(const cpu_set_t& mask) noexcept;

std::size_t system_page_bytes() noexcept;

/// Physical memory, capped by the cgroup's limit.
std::size_t usable_memory() noexcept;

/// Whether compute-sanitizer started the process.
bool under_sanitizer() noexcept;

/// Asks for these untouched pages to be placed near a PCI device, if the system says where it is.
void prefer_node_of(const char* pci_bus_id, void* data, std::size_t bytes) noexcept;

}  // namespace gpubuf::detail

// Asking CUDA what kind of memory an address is in.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"

namespace gpubuf::detail {

enum class PointerKind { pageable, pinned, managed, device };

struct PointerInfo {
  PointerKind kind;
  int device;
};

/// Takes the driver's lock, but needs no context and creates none.
PointerInfo pointer_info(const void* pointer);

/// Throws if it is device memory after all.
PointerKind kind_of_host_memory(const void* data, std::size_t bytes);

/// Device memory is laid out in 2 MiB units, so host memory shares none with it. Never 0.
inline std::uintptr_t unit_of(const void* pointer) noexcept {
  return reinterpret_cast<std::uintptr_t>(pointer) / huge_page_bytes + 1;
}

}  // namespace gpubuf::detail

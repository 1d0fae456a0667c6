// Device memory in one piece of its own, which the driver can pass between processes.
#pragma once

#include <cstddef>

#include "cuda/context.hpp"

namespace gpubuf::detail {

// All of these need a CallScope. `bytes` is the size of the buffer, which its pages may exceed.

/// The size of the pages behind such a buffer.
[[nodiscard]] std::size_t exportable_size(std::size_t bytes, int device);

/// Throws OutOfMemory if the device is full.
[[nodiscard]] void* map_exportable(std::size_t bytes, const Context& context, bool peer_access);

/// A new descriptor, which is closed on exec.
[[nodiscard]] int export_mapping(const void* data);

[[nodiscard]] void* map_imported(int descriptor, std::size_t bytes, int device);

/// For both kinds of mapping. The GPU must be done with it.
void unmap_exportable(void* data, std::size_t mapped_bytes) noexcept;

}  // namespace gpubuf::detail

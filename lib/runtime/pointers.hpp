// Asking CUDA what kind of memory an address is in.
#pragma once

namespace gpubuf::detail {

enum class PointerKind { pageable, pinned, managed, device };

struct PointerInfo {
  PointerKind kind;
  int device;
};

/// Takes the driver's lock, but needs no context and creates none.
PointerInfo pointer_info(const void* pointer);

}  // namespace gpubuf::detail

// Device memory as a C interface sees it.
#pragma once

#include <cstddef>

namespace gpubuf {

/// Has the layout of the same struct in C. It protects nothing.
struct RawView {
  const void* data;
  std::size_t size_bytes;
};

}  // namespace gpubuf

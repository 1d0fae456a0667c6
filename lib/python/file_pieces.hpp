// Moving many pieces of memory, on the host and on any devices, to or from one file.
#pragma once

#include <cstdint>
#include <gpubuf/file.hpp>
#include <span>
#include <vector>

namespace gpubuf::python {

struct FilePiece {
  static constexpr int host = -1;

  std::uint64_t offset = 0;
  std::span<std::byte> memory;
  int device = host;
  std::uintptr_t stream = 0;  ///< by its number; the copy is in its order
};

enum class Direction : bool { read, write };

/// Complete on return. `progress`, which may be empty, counts all pieces together on this thread.
void copy_pieces(const File& file, std::vector<FilePiece> pieces, Direction direction,
                 const ProgressCallback& progress);

}  // namespace gpubuf::python

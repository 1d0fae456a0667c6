// Another library's array, borrowed through the buffer protocol or DLPack.
#pragma once

#include <gpubuf/stream.hpp>
#include <span>

#include "python/bindings.hpp"
#include "python/layout.hpp"

namespace gpubuf::python {

/// Make and destroy it with the GIL. An array with gaps is a ValueError.
struct ForeignArray {
  enum class Access : bool { read, write };

  [[nodiscard]] static ForeignArray on_host(nb::handle array, Access access);
  /// `stream`, one of ours on the tensor's device, waits for the work of the tensor's library.
  [[nodiscard]] static ForeignArray on_device(nb::handle tensor, Stream& stream);

  Layout layout;
  std::span<std::byte> bytes;
  nb::object keeper;  ///< a memoryview or a capsule
};

}  // namespace gpubuf::python

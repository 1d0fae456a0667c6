// Arrays with no gaps, through DLPack and the buffer protocol. nanobind declares DLPack's tensor,
// which spares every installation the search for dlpack.h.
#pragma once

#include <nanobind/ndarray.h>

#include <gpubuf/detail/dlpack_layout.hpp>
#include <gpubuf/device_view.hpp>
#include <span>

#include "python/bindings.hpp"

namespace gpubuf::python {

/// The element type and the shape of an array in row-major order.
struct Layout {
  nb::dlpack::dtype type{};
  std::vector<std::int64_t> shape;

  [[nodiscard]] std::size_t count() const {
    return compact_count(static_cast<int>(shape.size()), shape.data(), nullptr);
  }
  [[nodiscard]] std::size_t size_bytes() const {
    return byte_size(count(), std::size_t{type.bits} * type.lanes / 8);
  }
  /// As NumPy and PyTorch spell it: "float32".
  [[nodiscard]] std::string type_name() const;
  /// As in "float32 of shape (2, 3)".
  [[nodiscard]] std::string description() const {
    return formatted("{} of shape ({}{})", type_name(), joined(shape),
                     shape.size() == 1 ? "," : "");
  }

  friend bool operator==(const Layout&, const Layout&) = default;
};

/// Another library's array, borrowed. Make and destroy it with the GIL. One with gaps is a
/// ValueError.
struct ForeignArray {
  enum class Access : bool { read, write };

  [[nodiscard]] static ForeignArray on_host(nb::handle array, Access access);
  /// `stream`, one of ours on the tensor's device, waits for the work of the tensor's library.
  [[nodiscard]] static ForeignArray on_device(nb::handle tensor, Stream& stream);

  Layout layout;
  std::span<std::byte> bytes;
  nb::object keeper;  ///< a memoryview or a capsule
};

/// The tensor shares `owner`. Unlike that of an nb::ndarray, its deleter touches nothing of Python,
/// so it needs no GIL, and may run after the interpreter has ended.
[[nodiscard]] nb::object to_capsule(std::shared_ptr<const void> owner, const Layout& layout,
                                    DeviceView<std::byte> bytes, bool is_versioned, bool is_copy);

}  // namespace gpubuf::python

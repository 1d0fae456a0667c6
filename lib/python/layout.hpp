// The element type and the shape of an array.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "python/dlpack_abi.hpp"

namespace gpubuf::python {

/// Row-major, with no gaps.
struct Layout {
  dlpack::Type type{};
  std::vector<std::int64_t> shape;

  [[nodiscard]] std::size_t count() const;
  [[nodiscard]] std::size_t size_bytes() const;
  /// As in "float32 of shape (2, 3)".
  [[nodiscard]] std::string description() const;

  friend bool operator==(const Layout&, const Layout&) = default;
};

/// As NumPy and PyTorch spell it: "float32".
[[nodiscard]] std::string name_of(dlpack::Type type);
/// For bfloat16 and the 8-bit floats, which the buffer protocol cannot describe.
[[nodiscard]] std::optional<dlpack::Type> small_float_named(std::string_view name);

/// For a format of the buffer protocol. Empty unless it is one number in this machine's byte order.
[[nodiscard]] std::optional<dlpack::Type> type_of_format(std::string_view format,
                                                         std::size_t item_bytes) noexcept;

}  // namespace gpubuf::python

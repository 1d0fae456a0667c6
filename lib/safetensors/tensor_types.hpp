// The sizes of tensors, and their words in messages.
#pragma once

#include <gpubuf/detail/safetensors_types.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace gpubuf::detail {

[[nodiscard]] std::optional<Dtype> dtype_named(std::string_view name) noexcept;

/// Why such a tensor cannot be `bytes` long, or nothing if it is.
[[nodiscard]] std::optional<std::string> size_problem(Dtype dtype, const TensorShape& shape,
                                                      std::size_t bytes);

/// As in "[2,3]", which is JSON too.
[[nodiscard]] std::string shape_text(const TensorShape& shape);

/// Text from a file, made short and printable enough for a message.
[[nodiscard]] std::string excerpt(std::string_view text);

}  // namespace gpubuf::detail

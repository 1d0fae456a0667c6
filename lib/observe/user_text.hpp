// Writing out text that came from the user, which may hold any bytes.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace gpubuf::detail {

/// At most `bytes` long, which is 8 or more. If it was longer it ends in "...", after a whole
/// character.
[[nodiscard]] std::string shortened(std::string_view text, std::size_t bytes);

/// A JSON string, which is also safe on one line of a terminal and inside an HTML script element.
/// A byte that is not valid UTF-8 becomes U+FFFD.
[[nodiscard]] std::string in_quotes(std::string_view text);

}  // namespace gpubuf::detail

// Text that came from the user, which may hold any bytes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

namespace gpubuf::detail {

/// How much of `text` to keep, at most `bytes`, so that it ends after a whole character.
[[nodiscard]] std::size_t whole_characters(std::string_view text, std::size_t bytes) noexcept;

/// At most `bytes` long, which is 8 or more. If it was longer it ends in "...", after a whole
/// character.
[[nodiscard]] std::string shortened(std::string_view text, std::size_t bytes);

/// A JSON string, which is also safe on one line of a terminal and inside an HTML script element.
/// A byte that is not valid UTF-8 becomes U+FFFD.
[[nodiscard]] std::string in_quotes(std::string_view text);

inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

}  // namespace gpubuf::detail

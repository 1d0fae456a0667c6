// Formatting text. fmt's formatter is compiled once, in text.cpp: inlined, it would take most of
// the library's build time.
#pragma once

// Outside text.cpp there is no fmt to report to.
#ifndef FMT_HEADER_ONLY
#define FMT_ASSERT(condition, message) static_cast<void>(0)
#endif

#if __has_include(<fmt/base.h>)
#include <fmt/base.h>
#else
#include <fmt/core.h>
#endif

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>

namespace gpubuf::detail {

template <class T>
concept Printable = std::is_arithmetic_v<T> || std::convertible_to<const T&, std::string_view> ||
    std::same_as<T, const void*> || std::same_as<T, void*>;

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments);

/// Like fmt::format.
template <Printable... Arguments>
std::string formatted(fmt::format_string<const Arguments&...> pattern,
                      const Arguments&... arguments) {
#if FMT_VERSION < 100000
  return format_erased(pattern, fmt::make_format_args(arguments...));
#else
  return format_erased(pattern.get(), fmt::make_format_args(arguments...));
#endif
}

template <class Error>
[[noreturn, gnu::noinline]] void throw_with_prefix(const std::string& message) {
  throw Error(std::string("gpubuf: ").append(message));
}

/// Throws an error whose message is "gpubuf: " and then the formatted text.
template <class Error = std::invalid_argument, Printable... Arguments>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(fmt::format_string<const Arguments&...> pattern,
                                                   const Arguments&... arguments) {
  throw_with_prefix<Error>(formatted(pattern, arguments...));
}

template <class Error = std::invalid_argument, Printable... Arguments>
void refuse_if(bool is_wrong, fmt::format_string<const Arguments&...> pattern,
               const Arguments&... arguments) {
  if (is_wrong) refuse<Error>(pattern, arguments...);
}

/// Numbers, with `separator` between them.
template <class Numbers>
std::string joined(const Numbers& numbers, std::string_view separator = ", ") {
  std::string text;
  for (const auto number : numbers)
    text += formatted("{}{}", text.empty() ? "" : separator, number);
  return text;
}

/// Such as "2 blocks".
inline std::string counted(std::size_t count, std::string_view noun) {
  return formatted("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// Such as "1.5 MiB".
std::string readable_size(std::size_t bytes);

/// Lets a handle or a typed pointer be printed.
inline const void* printable(const void* pointer) noexcept { return pointer; }

// Text that came from the user, which may hold any bytes.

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

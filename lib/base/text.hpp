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

#include <concepts>
#include <cstddef>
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

/// Such as "1.5 MiB".
std::string readable_size(std::size_t bytes);

/// Lets a handle or a typed pointer be printed.
inline const void* printable(const void* pointer) noexcept { return pointer; }

}  // namespace gpubuf::detail

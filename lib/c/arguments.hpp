// Checking what C passes, and turning exceptions into its statuses.
#pragma once

#include <gpubuf/gpubuf.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

#include "base/text.hpp"

namespace gpubuf::detail {

// Everywhere, `name` is the argument's name in the header.

template <class T>
T& required(T* pointer, const char* name) {
  refuse_if(pointer == nullptr, "`{}` is null", name);
  return *pointer;
}

/// For an enumeration whose C constants have the same numbers.
template <class Enum>
Enum enumerator(std::int64_t value, Enum last, const char* name) {
  const auto most = static_cast<std::int64_t>(last);
  refuse_if(value < 0 || value > most, "`{}` is {}, and must be from 0 to {}", name, value, most);
  return static_cast<Enum>(value);
}

/// A struct that can grow. With no padding, a new field cannot lie in what was garbage before.
template <class T>
concept SizedStruct = std::has_unique_object_representations_v<T> &&
    std::same_as<decltype(T::struct_size), std::size_t> &&(offsetof(T, struct_size) == 0);

/// The caller's struct may be of an older release, and shorter, or of a newer one.
template <SizedStruct T>
std::size_t given_size(const T& theirs) {
  constexpr std::size_t largest = 1024;  // more is a struct_size that was never set
  const std::size_t size = theirs.struct_size;
  refuse_if(size == 0 || size % sizeof size != 0 || size > largest,
            "struct_size is {}; set it to the sizeof of the struct, {}", size, sizeof(T));
  return size;
}

/// What the caller lacks is 0. Throws if it has set a field that this release does not know.
template <SizedStruct Options>
Options read_options(const Options* options) {
  Options known{};
  if (options == nullptr) return known;
  const std::span given(reinterpret_cast<const char*>(options), given_size(*options));
  for (std::size_t offset = sizeof known; offset < given.size(); ++offset)
    refuse_if(given[offset] != 0,
              "an option at offset {} is set, and this release knows only {} bytes", offset,
              sizeof known);
  std::memcpy(&known, options, std::min(sizeof known, given.size()));
  return known;
}

template <SizedStruct Stats>
void write_stats(Stats known, Stats* stats) {
  const std::size_t size = given_size(required(stats, "stats"));
  known.struct_size = std::min(size, sizeof known);
  std::memset(stats, 0, size);
  std::memcpy(stats, &known, known.struct_size);
}

/// In a catch block: makes its exception this thread's last error. Allocates nothing.
gpubuf_status note_failure(const char* function) noexcept;

/// The whole body of a C function.
template <std::invocable Body>
gpubuf_status status_of(Body body, const char* function = __builtin_FUNCTION()) noexcept {
  try {
    body();
    return GPUBUF_OK;
  } catch (...) {
    return note_failure(function);
  }
}

}  // namespace gpubuf::detail

// Checking the pointers, enumerators and structs that C passes.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

namespace gpubuf::detail {

// Everywhere, `name` is the argument's name in the header.

[[noreturn]] void throw_null(const char* name);

template <class T>
requires std::is_object_v<T> T& required(T* pointer, const char* name) {
  if (pointer == nullptr) throw_null(name);
  return *pointer;
}

/// Throws unless the value is in [0, last].
void check_enumerator(std::int64_t value, std::int64_t last, const char* name);

/// For an enumeration whose C constants have the same numbers.
template <class Enum>
requires std::is_enum_v<Enum> Enum enumerator(std::int64_t value, Enum last, const char* name) {
  check_enumerator(value, static_cast<std::int64_t>(last), name);
  return static_cast<Enum>(value);
}

/// A struct that can grow. With no padding, a new field cannot lie in what was garbage before.
template <class T>
concept SizedStruct = std::has_unique_object_representations_v<T> &&
    std::same_as<decltype(T::struct_size), std::size_t> &&(offsetof(T, struct_size) == 0);

/// The caller's struct may be of an older release, and shorter, or of a newer one.
void read_sized(const void* theirs, std::span<std::byte> ours);
void write_sized(std::span<const std::byte> ours, void* theirs);

/// What the caller lacks is 0. Throws if it has set a field that this release does not know.
template <SizedStruct Options>
Options read_options(const Options* options) {
  Options known{};
  if (options != nullptr) read_sized(options, std::as_writable_bytes(std::span(&known, 1)));
  return known;
}

template <SizedStruct Stats>
void write_stats(const Stats& known, Stats* stats) {
  write_sized(std::as_bytes(std::span(&known, 1)), &required(stats, "stats"));
}

}  // namespace gpubuf::detail

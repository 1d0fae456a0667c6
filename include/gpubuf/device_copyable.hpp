// Which types device memory can hold.
#pragma once

#include <array>
#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

struct __half2;         // NOLINT(readability-identifier-naming)
struct __nv_bfloat162;  // NOLINT(readability-identifier-naming)

namespace gpubuf {

namespace detail {

/// An assignment operator, such as a pair's, does not keep a type from being copied as bytes.
template <class T>
concept CopiesTrivially = std::is_trivially_copyable_v<T> ||
    (std::is_trivially_copy_constructible_v<T>&& std::is_trivially_destructible_v<T>);

/// cuda::std::complex<__half> holds a __half2, in a namespace that cannot be declared ahead.
template <class T>
concept ComplexNumber = std::is_trivially_destructible_v<T> &&
    CopiesTrivially<typename T::value_type> && requires(const T& number) {
  number.real();
  number.imag();
  requires sizeof(T) == 2 * sizeof(typename T::value_type);
};

template <class T>
concept CopiesAsBytes = CopiesTrivially<T> || ComplexNumber<T>;

}  // namespace detail

/// Whether T can be the element of a buffer. The library copies elements as bytes, and runs neither
/// their constructors nor their destructors. If that is right for a type which this refuses,
/// specialise it as true, before the type's first use with the library in each source file.
template <class T>
inline constexpr bool is_device_copyable = detail::CopiesAsBytes<T>;

template <class T>
inline constexpr bool is_device_copyable<const T> = is_device_copyable<T>;

// CUDA writes out the copies of these two, so that a kernel moves both halves at once.
template <>
inline constexpr bool is_device_copyable<__half2> = true;
template <>
inline constexpr bool is_device_copyable<__nv_bfloat162> = true;

template <class First, class Second>
inline constexpr bool is_device_copyable<std::pair<First, Second>> =
    detail::CopiesTrivially<std::pair<First, Second>> ||
    (is_device_copyable<First> && is_device_copyable<Second>);

template <class... Members>
inline constexpr bool is_device_copyable<std::tuple<Members...>> =
    detail::CopiesTrivially<std::tuple<Members...>> || (is_device_copyable<Members> && ...);

template <class T, std::size_t Count>
inline constexpr bool is_device_copyable<std::array<T, Count>> =
    Count == 0 || is_device_copyable<T>;

template <class T, std::size_t Count>
requires(!std::is_const_v<T>) inline constexpr bool is_device_copyable<T[Count]> =
    is_device_copyable<T>;

}  // namespace gpubuf

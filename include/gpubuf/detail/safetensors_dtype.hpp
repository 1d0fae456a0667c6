// How safetensors names element types.
#pragma once

#include <complex>
#include <concepts>
#include <cstddef>
#include <gpubuf/detail/checks.hpp>
#include <optional>
#include <string_view>
#include <type_traits>

// NOLINTBEGIN(readability-identifier-naming)
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
struct __nv_fp8_e8m0;
// NOLINTEND(readability-identifier-naming)

#pragma GCC visibility push(default)

namespace gpubuf {

enum class Dtype : unsigned char {
  boolean,
  f4,
  f6_e2m3,
  f6_e3m2,
  u8,
  i8,
  f8_e5m2,
  f8_e4m3,
  f8_e8m0,
  f8_e4m3fnuz,
  f8_e5m2fnuz,
  i16,
  u16,
  f16,
  bf16,
  i32,
  u32,
  f32,
  c64,
  f64,
  i64,
  u64,
};

/// As in a file: "F32". Both throw std::invalid_argument for a value that is no enumerator.
[[nodiscard]] std::string_view dtype_name(Dtype dtype);
[[nodiscard]] std::size_t dtype_bits(Dtype dtype);

}  // namespace gpubuf

#pragma GCC visibility pop

namespace gpubuf {

/// Specialise it for an element type of your own. Empty if the format has no name for T.
template <class T>
inline constexpr std::optional<Dtype> dtype_of{};

template <class T>
requires(std::integral<T> && sizeof(T) <= 8) inline constexpr std::optional<Dtype> dtype_of<T> =
    sizeof(T) == 1   ? (std::is_signed_v<T> ? Dtype::i8 : Dtype::u8)
    : sizeof(T) == 2 ? (std::is_signed_v<T> ? Dtype::i16 : Dtype::u16)
    : sizeof(T) == 4 ? (std::is_signed_v<T> ? Dtype::i32 : Dtype::u32)
                     : (std::is_signed_v<T> ? Dtype::i64 : Dtype::u64);
template <>
inline constexpr std::optional<Dtype> dtype_of<bool> = Dtype::boolean;
template <>
inline constexpr std::optional<Dtype> dtype_of<std::byte> = Dtype::u8;
template <>
inline constexpr std::optional<Dtype> dtype_of<__nv_fp8_e4m3> = Dtype::f8_e4m3;
template <>
inline constexpr std::optional<Dtype> dtype_of<__nv_fp8_e5m2> = Dtype::f8_e5m2;
template <>
inline constexpr std::optional<Dtype> dtype_of<__nv_fp8_e8m0> = Dtype::f8_e8m0;
template <>
inline constexpr std::optional<Dtype> dtype_of<__half> = Dtype::f16;
template <>
inline constexpr std::optional<Dtype> dtype_of<__nv_bfloat16> = Dtype::bf16;
template <>
inline constexpr std::optional<Dtype> dtype_of<float> = Dtype::f32;
template <>
inline constexpr std::optional<Dtype> dtype_of<double> = Dtype::f64;
template <>
inline constexpr std::optional<Dtype> dtype_of<std::complex<float>> = Dtype::c64;

namespace detail {

template <class T>
concept TensorElement = Element<T> && dtype_of<std::remove_const_t<T>>
.has_value();

}  // namespace detail
}  // namespace gpubuf

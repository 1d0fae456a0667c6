// How DLPack names element types.
#pragma once

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#if DLPACK_MAJOR_VERSION != 1
#error "gpubuf needs DLPack 1.x: put dlpack/dlpack.h on the include path, or include yours first."
#endif

#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <gpubuf/detail/checks.hpp>
#include <string>
#include <type_traits>

struct __half;         // NOLINT(readability-identifier-naming)
struct __nv_bfloat16;  // NOLINT(readability-identifier-naming)

namespace gpubuf {

/// Specialise it for an element type of your own. No bits means that DLPack has no name for T.
template <class T>
inline constexpr DLDataType dlpack_type{};

template <class T>
requires std::integral<T>
inline constexpr DLDataType dlpack_type<T>{std::is_signed_v<T> ? kDLInt : kDLUInt, 8 * sizeof(T),
                                           1};
template <>
inline constexpr DLDataType dlpack_type<bool>{kDLBool, 8, 1};
template <>
inline constexpr DLDataType dlpack_type<std::byte>{kDLUInt, 8, 1};
template <>
inline constexpr DLDataType dlpack_type<__half>{kDLFloat, 16, 1};
template <>
inline constexpr DLDataType dlpack_type<__nv_bfloat16>{kDLBfloat, 16, 1};
template <>
inline constexpr DLDataType dlpack_type<float>{kDLFloat, 32, 1};
template <>
inline constexpr DLDataType dlpack_type<double>{kDLFloat, 64, 1};
template <>
inline constexpr DLDataType dlpack_type<std::complex<float>>{kDLComplex, 64, 1};
template <>
inline constexpr DLDataType dlpack_type<std::complex<double>>{kDLComplex, 128, 1};

namespace detail {

template <class T>
concept DlpackElement = Element<T> &&(std::size_t{dlpack_type<std::remove_const_t<T>>.bits} *
                                          dlpack_type<std::remove_const_t<T>>.lanes ==
                                      8 * sizeof(T));

/// As in "float32". Two types have the same name only if they are the same.
inline std::string name_of(DLDataType type) {
  constexpr const char* kinds[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  std::string name =
      type.code < std::size(kinds) ? kinds[type.code] : "code" + std::to_string(type.code) + "_";
  name += std::to_string(type.bits);
  if (type.lanes != 1) name.append("x").append(std::to_string(type.lanes));
  return name;
}

}  // namespace detail
}  // namespace gpubuf

// Argument checks that templates share. The messages are built out of line, on failure only.
#pragma once

#include <cstddef>
#include <cstdint>
#include <gpubuf/device_copyable.hpp>
#include <type_traits>

#pragma GCC visibility push(default)

namespace gpubuf::detail {

/// What device memory can hold.
template <class T>
concept Element = std::is_object_v<T> && !std::is_volatile_v<T> && is_device_copyable<T>;

template <class T>
concept Number = std::is_arithmetic_v<T>;

/// For a static_assert that explains a mistake.
template <class T>
inline constexpr bool never = false;

inline constexpr std::size_t device_alignment = 256;
inline constexpr std::size_t max_object_bytes = PTRDIFF_MAX;

[[noreturn]] void throw_overflow(std::size_t count, std::size_t element_bytes);
[[noreturn]] void throw_bad_slice(std::size_t offset, std::size_t count, std::size_t size);

inline std::size_t byte_size(std::size_t count, std::size_t element_bytes) {
  if (count > max_object_bytes / element_bytes) throw_overflow(count, element_bytes);
  return count * element_bytes;
}

/// Throws unless `bytes` bytes at `data` can be an array of such elements.
void check_array(const void* data, std::size_t bytes, std::size_t element_bytes,
                 std::size_t alignment);

/// Throws if the range is device memory. It remembers where it has seen host memory, since asking
/// CUDA takes the driver's lock.
void check_host_memory(const void* data, std::size_t bytes);

}  // namespace gpubuf::detail

#pragma GCC visibility pop

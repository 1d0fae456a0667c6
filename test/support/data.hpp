// Seeded test data, and a comparison that does not print megabytes when it fails.
#pragma once

#include <cstddef>
#include <cstdint>
#include <gpubuf/detail/host_range.hpp>
#include <span>
#include <vector>

namespace gpubuf::test {

/// No two seeds, and no two offsets within one, give the same run of bytes.
void write_pattern(std::span<std::byte> bytes, std::uint64_t seed) noexcept;

/// Any bits may come out, so compare floating-point patterns with same_bytes.
template <detail::Element T = std::uint32_t>
std::vector<T> pattern(std::size_t count, std::uint64_t seed = 1) {
  std::vector<T> result(count);
  write_pattern(std::as_writable_bytes(std::span(result)), seed);
  return result;
}

/// An element of any size and alignment.
template <std::size_t Bytes, std::size_t Alignment = 1>
struct alignas(Alignment) Blob {
  std::byte bytes[Bytes];

  friend bool operator==(const Blob&, const Blob&) = default;
};

template <std::size_t Bytes, std::size_t Alignment = 1>
Blob<Bytes, Alignment> blob(std::uint64_t seed) {
  Blob<Bytes, Alignment> result;
  write_pattern(result.bytes, seed);
  return result;
}

/// Where they differ, the next failure message says at which byte.
bool same_bytes(std::span<const std::byte> a, std::span<const std::byte> b);

template <detail::HostRange A, detail::HostRange B>
bool same_bytes(const A& a, const B& b) {
  return same_bytes(std::as_bytes(std::span(std::ranges::data(a), std::ranges::size(a))),
                    std::as_bytes(std::span(std::ranges::data(b), std::ranges::size(b))));
}

inline bool is_aligned(const void* pointer, std::size_t alignment) noexcept {
  return reinterpret_cast<std::uintptr_t>(pointer) % alignment == 0;
}

}  // namespace gpubuf::test

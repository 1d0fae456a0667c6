#include "support/data.hpp"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cstring>

namespace gpubuf::test {

void write_pattern(std::span<std::byte> bytes, std::uint64_t seed) noexcept {
  std::byte* const data = bytes.data();
  const std::size_t size = bytes.size();
  std::uint64_t word = seed * 0x9e3779b97f4a7c15 | 1;
  for (std::size_t offset = 0; offset < size; offset += sizeof(word)) {
    word = (word ^ (word >> 29)) * 0xbf58476d1ce4e5b9 + seed;
    std::memcpy(data + offset, &word, size - offset < sizeof(word) ? size - offset : sizeof(word));
  }
}

bool same_bytes(std::span<const std::byte> a, std::span<const std::byte> b) {
  if (a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0)) {
    return true;
  }
  UNSCOPED_INFO("sizes " << a.size() << " and " << b.size() << ", first difference at byte "
                         << std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first -
                                a.begin());
  return false;
}

}  // namespace gpubuf::test

#include "c/arguments.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "base/text.hpp"

namespace gpubuf::detail {
namespace {

constexpr std::size_t field_bytes = 8;
// More is a struct_size that was never set.
constexpr std::size_t largest_struct = 1024;

std::size_t size_of(const void* theirs, std::size_t ours) {
  std::size_t size = 0;
  std::memcpy(&size, theirs, sizeof(size));
  if (size != 0 && size % field_bytes == 0 && size <= largest_struct) return size;
  throw std::invalid_argument(
      formatted("gpubuf: struct_size is {}; set it to the sizeof of the struct, {}", size, ours));
}

}  // namespace

void throw_null(const char* name) {
  throw std::invalid_argument(formatted("gpubuf: `{}` is null", name));
}

void check_enumerator(std::int64_t value, std::int64_t last, const char* name) {
  if (value >= 0 && value <= last) return;
  throw std::invalid_argument(
      formatted("gpubuf: `{}` is {}, and must be from 0 to {}", name, value, last));
}

void read_sized(const void* theirs, std::span<std::byte> ours) {
  const std::span given(static_cast<const std::byte*>(theirs), size_of(theirs, ours.size()));
  for (std::size_t offset = ours.size(); offset < given.size(); ++offset) {
    if (given[offset] == std::byte{0}) continue;
    throw std::invalid_argument(
        formatted("gpubuf: an option at offset {} is set, and this release knows only {} bytes",
                  offset, ours.size()));
  }
  std::memcpy(ours.data(), theirs, std::min(ours.size(), given.size()));
}

void write_sized(std::span<const std::byte> ours, void* theirs) {
  const std::size_t size = size_of(theirs, ours.size());
  const std::size_t filled = std::min(size, ours.size());
  std::memset(theirs, 0, size);
  std::memcpy(theirs, ours.data(), filled);
  std::memcpy(theirs, &filled, sizeof(filled));
}

}  // namespace gpubuf::detail

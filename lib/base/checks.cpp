#include <cstdio>
#include <cstdlib>
#include <gpubuf/detail/checks.hpp>

#include "base/assert.hpp"
#include "base/text.hpp"

namespace gpubuf::detail {

void throw_overflow(std::size_t count, std::size_t element_bytes) {
  refuse<std::length_error>("{} elements of {} bytes overflow the largest size, {} bytes", count,
                            element_bytes, max_object_bytes);
}

void throw_bad_slice(std::size_t offset, std::size_t count, std::size_t size) {
  refuse<std::out_of_range>("{} elements at offset {} are out of range for a size of {}", count,
                            offset, size);
}

void check_array(const void* data, std::size_t bytes, std::size_t element_bytes,
                 std::size_t alignment) {
  if (data == nullptr && bytes != 0) {
    refuse("a null pointer was given with {} elements ({} bytes)", bytes / element_bytes, bytes);
  }
  refuse_if(bytes % element_bytes != 0, "{} bytes are not a whole number of {}-byte elements",
            bytes, element_bytes);
  refuse_if(reinterpret_cast<std::uintptr_t>(data) % alignment != 0,
            "address {} is not aligned to the {} bytes that its type needs", data, alignment);
}

void fail_invariant(const char* condition, const char* file, int line) noexcept {
  std::fprintf(stderr, "gpubuf: %s:%d: broken invariant: %s\n", file, line, condition);
  std::abort();
}

}  // namespace gpubuf::detail

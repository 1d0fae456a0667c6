#include "base/host_memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "base/bytes.hpp"
#include "base/workers.hpp"

namespace gpubuf::detail {
namespace {

// Below this, the allocator reuses memory that is already there, which beats any new page.
constexpr std::size_t huge_from = 2 * huge_page_bytes;

std::align_val_t alignment_for(std::size_t bytes, std::size_t alignment) noexcept {
  return std::align_val_t{
      std::max(alignment, bytes >= huge_from ? huge_page_bytes : alignof(std::max_align_t))};
}

}  // namespace

void* allocate_host(std::size_t bytes, std::size_t alignment) {
  void* const data = ::operator new(bytes, alignment_for(bytes, alignment));
  ask_for_huge_pages(data, bytes);
  return data;
}

bool ask_for_huge_pages(void* data, std::size_t bytes) noexcept {
  if (bytes < huge_from) return false;
  const std::uintptr_t start = round_up(to_address(data), huge_page_bytes);
  madvise(to_pointer(start), round_down(to_address(data) + bytes, huge_page_bytes) - start,
          MADV_HUGEPAGE);
  return true;
}

void free_host(void* data, std::size_t bytes, std::size_t alignment) noexcept {
  ::operator delete(data, alignment_for(bytes, alignment));
}

void touch_pages(void* data, std::size_t bytes) noexcept {
  // One thread to a huge page: two that fault on the same one would each clear a copy.
  parallel_for(divide_up(bytes, huge_page_bytes), [&](std::size_t page) {
    const std::size_t end = std::min(bytes, (page + 1) * huge_page_bytes);
    for (std::size_t at = page * huge_page_bytes; at < end; at += small_page_bytes) {
      static_cast<volatile char*>(data)[at] = 0;
    }
  });
}

void discard_pages(void* data, std::size_t bytes) noexcept {
  constexpr std::size_t part = 16 * huge_page_bytes;
  parallel_for(bytes / part, [&](std::size_t index) {
    madvise(static_cast<char*>(data) + index * part, part, MADV_DONTNEED);
  });
}

}  // namespace gpubuf::detail

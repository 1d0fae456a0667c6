#include "storage.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

namespace gpubuf::sim::detail {
namespace {

constexpr std::size_t chunk_bytes = 4096;

// Up to this size the heap is cheaper than a mapping, and AddressSanitizer guards the ends.
constexpr std::size_t largest_on_heap = std::size_t{64} << 10;

}  // namespace

Storage::~Storage() {
  if (data_ == nullptr) return;
  if (size_ > largest_on_heap) {
    munmap(data_, size_);
    return;
  }
  // Called through a volatile pointer, or the compiler would drop a store just before a free.
  void* (*const volatile poison)(void*, int, std::size_t) = std::memset;
  poison(data_, freed_byte, size_);
  std::free(data_);
}

void Storage::allocate() {
  if (data_ != nullptr) return;
  touched_.resize((size_ + chunk_bytes - 1) / chunk_bytes);
  void* memory = nullptr;
  if (size_ > largest_on_heap) {
    memory = mmap(nullptr, size_, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
  } else if (posix_memalign(&memory, 256, size_) != 0) {
    throw std::bad_alloc();
  }
  data_ = static_cast<std::byte*>(memory);
}

std::byte* Storage::touch(std::size_t offset, std::size_t bytes) {
  allocate();
  for (std::size_t chunk = offset / chunk_bytes; !exposed_ && chunk * chunk_bytes < offset + bytes;
       ++chunk) {
    if (touched_[chunk]) continue;
    touched_[chunk] = true;
    const std::size_t start = chunk * chunk_bytes;
    std::memset(data_ + start, uninitialized_byte, std::min(chunk_bytes, size_ - start));
  }
  return data_ + offset;
}

std::byte* Storage::expose() {
  touch(0, std::min(size_, largest_on_heap));
  exposed_ = true;
  return data_;
}

}  // namespace gpubuf::sim::detail

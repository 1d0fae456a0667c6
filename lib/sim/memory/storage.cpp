#include "sim/memory/storage.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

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

Storage::Storage(std::size_t size, int file)
    : size_(size), exposed_(true), file_(fcntl(file, F_DUPFD_CLOEXEC, 0)) {
  require(file_ >= 0, cudaErrorOperatingSystem);
  void* const memory = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0);
  if (memory == MAP_FAILED) {
    close(file_);
    fail(cudaErrorOperatingSystem);
  }
  data_ = static_cast<std::byte*>(memory);
}

Storage::~Storage() {
  if (file_ >= 0) close(file_);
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

void Storage::clear(std::size_t offset, std::size_t bytes) {
  allocate();
  const bool starts_as_zero = size_ > largest_on_heap && !exposed_;
  for (const std::size_t end = offset + bytes; offset < end; offset += bytes) {
    bytes = std::min(end - offset, chunk_bytes - offset % chunk_bytes);
    if (starts_as_zero && bytes == chunk_bytes && !touched_[offset / chunk_bytes]) {
      touched_[offset / chunk_bytes] = true;
    } else {
      std::memset(touch(offset, bytes), 0, bytes);
    }
  }
}

std::byte* Storage::expose() {
  touch(0, std::min(size_, largest_on_heap));
  exposed_ = true;
  return data_;
}

int Storage::share() {
  if (file_ >= 0) return file_;
  require(size_ > largest_on_heap && size_ % chunk_bytes == 0, cudaErrorNotSupported);
  allocate();
  const int file = memfd_create("gpubuf-sim", MFD_CLOEXEC);
  require(file >= 0, cudaErrorOperatingSystem);
  bool moved = ftruncate(file, static_cast<off_t>(size_)) == 0;
  for (std::size_t at = 0; moved && at < size_; at += chunk_bytes) {
    if (!exposed_ && !touched_[at / chunk_bytes]) continue;
    moved = pwrite(file, data_ + at, chunk_bytes, static_cast<off_t>(at)) == ssize_t{chunk_bytes};
  }
  if (!moved ||
      mmap(data_, size_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED) {
    close(file);
    fail(cudaErrorOperatingSystem);
  }
  exposed_ = true;
  return file_ = file;
}

}  // namespace gpubuf::sim::detail

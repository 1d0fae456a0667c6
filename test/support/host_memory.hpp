// Host memory of each kind that a transfer must tell apart.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <gpubuf/pinned_pool.hpp>
#include <memory>
#include <span>

#include "support/runtime.hpp"

namespace gpubuf::test {

enum class HostKind { pageable, pooled, cuda_allocated, registered };

/// Uninitialised and aligned to a page. Destroying CUDA's two kinds waits for the device.
class HostMemory {
public:
  static constexpr std::size_t page_bytes = 64 * kib;  // the largest that Linux hosts use

  HostMemory(HostKind kind, std::size_t size) : memory_(allocate(kind, size)), size_(size) {}

  [[nodiscard]] std::span<std::byte> bytes() const noexcept {
    return {static_cast<std::byte*>(memory_.get()), size_};
  }

private:
  static std::shared_ptr<void> allocate(HostKind kind, std::size_t size) {
    if (kind == HostKind::pooled) {
      return {PinnedPool::default_pool().allocate(size, page_bytes),
              [](void* data) { PinnedPool::default_pool().deallocate(data); }};
    }
    void* memory = nullptr;
    if (kind == HostKind::cuda_allocated) {
      check_cuda(cudaMallocHost(&memory, size));
      return {memory, [](void* data) { cudaFreeHost(data); }};
    }
    if (posix_memalign(&memory, page_bytes, size) != 0) throw std::bad_alloc();
    std::shared_ptr<void> pages(memory, [](void* data) { std::free(data); });
    if (kind == HostKind::pageable) return pages;
    check_cuda(cudaHostRegister(memory, size, cudaHostRegisterDefault));
    return {memory, [pages](void* data) { cudaHostUnregister(data); }};
  }

  std::shared_ptr<void> memory_;
  std::size_t size_;
};

inline bool is_pinned(const void* pointer) {
  cudaPointerAttributes attributes{};
  check_cuda(cudaPointerGetAttributes(&attributes, pointer));
  return attributes.type == cudaMemoryTypeHost;
}

}  // namespace gpubuf::test

// The allocator of bytes behind Thrust's policy and ThrustAllocator.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <gpubuf/device_pool.hpp>
#include <new>

namespace gpubuf::detail {

/// Bytes of a pool, in the order of one stream, both of which it keeps alive. A move copies.
///
/// Thrust copies allocators in functions that are also compiled for the device, where the handles
/// cannot be counted. The union lets that version, which never runs, leave them alone.
class ScratchAllocator {
public:
  using value_type = char;

  ScratchAllocator(const DevicePool& pool, const Stream& stream) noexcept
      : handles_{pool, stream} {}
  __host__ __device__ ScratchAllocator([[maybe_unused]] const ScratchAllocator& other) noexcept {
#ifndef __CUDA_ARCH__
    ::new (static_cast<void*>(&handles_)) Handles(other.handles_);
#endif
  }
  __host__ __device__ ScratchAllocator& operator=(
      [[maybe_unused]] const ScratchAllocator& other) noexcept {
#ifndef __CUDA_ARCH__
    handles_ = other.handles_;
#endif
    return *this;
  }
  __host__ __device__ ~ScratchAllocator() {
#ifndef __CUDA_ARCH__
    handles_.~Handles();
#endif
  }

  [[nodiscard]] char* allocate(std::size_t bytes, std::size_t alignment = device_alignment) const {
    return static_cast<char*>(pool().allocate(bytes, stream(), alignment));
  }
  void deallocate(void* data, std::size_t bytes) const noexcept {
    pool().deallocate(data, bytes, stream());
  }

  [[nodiscard]] const DevicePool& pool() const noexcept { return handles_.pool; }
  [[nodiscard]] const Stream& stream() const noexcept { return handles_.stream; }

  friend bool operator==(const ScratchAllocator& a, const ScratchAllocator& b) noexcept {
    return a.pool() == b.pool() && a.stream() == b.stream();
  }

private:
  struct Handles {
    DevicePool pool;
    Stream stream;
  };

  union {
    Handles handles_;  // NOLINT(readability-identifier-naming)
  };
};

}  // namespace gpubuf::detail

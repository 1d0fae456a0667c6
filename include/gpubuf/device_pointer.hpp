// A pointer that says it is on the device.
#pragma once

#include <cuda_runtime_api.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <gpubuf/detail/checks.hpp>

namespace gpubuf {

/// A kernel argument that host code cannot dereference by mistake. It protects nothing.
/// T may still be incomplete, as in a node that points to the next.
template <class T>
class DevicePointer {
public:
  DevicePointer() noexcept = default;
  __host__ __device__ constexpr explicit DevicePointer(T* data) noexcept : data_(data) {}
  __host__ __device__ constexpr DevicePointer(std::nullptr_t) noexcept {}
  template <class U>
  requires std::same_as<const U, T> __host__
      __device__ constexpr DevicePointer(DevicePointer<U> other) noexcept
      : data_(other.get()) {}

  [[nodiscard]] __host__ __device__ static DevicePointer from_address(
      std::uintptr_t address) noexcept {
    return DevicePointer(reinterpret_cast<T*>(address));
  }

  [[nodiscard]] __host__ __device__ constexpr T* get() const noexcept { return data_; }
  [[nodiscard]] __host__ __device__ std::uintptr_t address() const noexcept {
    return reinterpret_cast<std::uintptr_t>(data_);
  }
  __host__ __device__ constexpr explicit operator bool() const noexcept { return data_ != nullptr; }
  __host__ __device__ friend constexpr bool operator==(DevicePointer a, DevicePointer b) noexcept {
    return a.data_ == b.data_;
  }

#ifdef __CUDACC__
  __device__ auto& operator*() const noexcept { return *data_; }
  __device__ T* operator->() const noexcept { return data_; }
  __device__ auto& operator[](std::size_t index) const noexcept { return data_[index]; }
#endif

private:
  T* data_ = nullptr;
};

}  // namespace gpubuf

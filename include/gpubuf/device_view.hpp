// DeviceView: device memory that something else keeps alive.
#pragma once

#include <cuda_runtime_api.h>

#include <concepts>
#include <cstddef>
#include <gpubuf/detail/buffer_base.hpp>
#include <gpubuf/ownership.hpp>
#include <gpubuf/stream.hpp>
#include <type_traits>
#include <utility>

namespace gpubuf {

/// A library call on a view protects the owner that it came from, and throws std::invalid_argument
/// once that owner has been resized, reset, released, assigned to or destroyed.
template <detail::Element T>
class DeviceBuffer<T, Borrowed, NoDealloc> : public detail::BufferBase<T, Borrowed> {
  using Base = detail::BufferBase<T, Borrowed>;

public:
  DeviceBuffer() noexcept = default;
  __host__ __device__ explicit DeviceBuffer(const detail::Extent<T>& extent) noexcept
      : Base(extent) {}

  template <detail::Element U>
  requires(!std::is_const_v<U> && std::same_as<const U, T>) __host__ __device__
      DeviceBuffer(const DeviceView<U>& other)
  noexcept : Base(extent_of(other)) {}

  template <detail::AddsConstAtMost<T> U, AllocationPolicy P>
  DeviceBuffer(DeviceBuffer<U, Owning, P>& owner) noexcept : Base(extent_of(owner)) {}
  template <detail::AddsConstAtMost<T> U, AllocationPolicy P>
  requires std::is_const_v<T> DeviceBuffer(const DeviceBuffer<U, Owning, P>& owner)
  noexcept : Base(extent_of(owner)) {}
  template <detail::AddsConstAtMost<T> U>
  DeviceBuffer(const SharedBuffer<U>& shared) noexcept : Base(extent_of(shared)) {}

  /// A temporary would free the memory under its view.
  template <detail::Element U, AllocationPolicy P>
  DeviceBuffer(const DeviceBuffer<U, Owning, P>&&) = delete;
  template <detail::Element U>
  DeviceBuffer(const SharedBuffer<U>&&) = delete;

  /// A mistake, which would otherwise list every constructor.
  template <class U, std::integral N>
  DeviceBuffer(U*, N) {
    static_assert(detail::never<U>, "To view outside memory, write borrow(pointer, count).");
  }

  void swap(DeviceBuffer& other) noexcept { std::swap(this->extent(), other.extent()); }
  friend void swap(DeviceBuffer& a, DeviceBuffer& b) noexcept { a.swap(b); }

  /// Throws std::invalid_argument unless the size and the address suit U.
  template <detail::Element U>
  [[nodiscard]] DeviceView<U> reinterpret_as() const {
    return DeviceView<U>(this->extent().template reinterpret<U>());
  }

#ifdef __CUDACC__
  /// Unchecked.
  __device__ T& operator[](std::size_t index) const noexcept { return this->data()[index]; }
  __device__ T* begin() const noexcept { return this->data(); }
  __device__ T* end() const noexcept { return this->data() + this->size(); }
#endif

private:
  template <class Buffer>
  __host__ __device__ static detail::Extent<T> extent_of(Buffer& buffer) noexcept {
    return {buffer.data(), buffer.size(), detail::BufferAccess::ticket(buffer)};
  }
};

namespace detail {

/// Checks outside memory, and asks CUDA for its device if that is `current_device`.
[[gnu::visibility("default")]] int locate(const void* data, std::size_t count,
                                          std::size_t element_bytes, std::size_t alignment,
                                          int device);

}  // namespace detail

/// A view of outside memory. It protects nothing: keep the memory alive until the work on it is
/// done. With a `device`, no CUDA call is made; without one, CUDA is asked where the pointer is.
template <detail::Element T>
[[nodiscard]] DeviceView<T> borrow(T* data, std::size_t count, int device = current_device) {
  device = detail::locate(data, count, sizeof(T), alignof(T), device);
  return DeviceView<T>(detail::Extent<T>{data, count, {nullptr, 0, device}});
}

template <detail::Element T, class Void>
requires(std::is_void_v<Void>&& detail::KeepsConst<Void, T>)
    [[nodiscard]] DeviceView<T> borrow(Void* data, std::size_t count, int device = current_device) {
  return borrow(static_cast<T*>(data), count, device);
}

template <detail::Element T>
[[nodiscard]] DeviceView<T> borrow(DevicePointer<T> data, std::size_t count,
                                   int device = current_device) {
  return borrow(data.get(), count, device);
}

}  // namespace gpubuf

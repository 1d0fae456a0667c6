// The members that every kind of DeviceBuffer has.
#pragma once

#include <cuda_runtime_api.h>

#include <concepts>
#include <cstddef>
#include <gpubuf/detail/checks.hpp>
#include <gpubuf/detail/ticket.hpp>
#include <gpubuf/device_pointer.hpp>
#include <gpubuf/ownership.hpp>
#include <gpubuf/raw_view.hpp>
#include <type_traits>

namespace gpubuf::detail {

/// U is T, or T is const U.
template <class U, class T>
concept AddsConstAtMost = std::same_as<U, T> || std::same_as<const U, T>;

template <class T, class U>
concept KeepsConst = !std::is_const_v<T> || std::is_const_v<U>;

template <Element T>
struct Extent {
  T* data = nullptr;
  std::size_t size = 0;
  Ticket ticket;

  [[nodiscard]] __host__ __device__ Extent slice(std::size_t offset, std::size_t count) const {
    if (offset > size || count > size - offset) {
#ifdef __CUDA_ARCH__
      __trap();
#else
      throw_bad_slice(offset, count, size);
#endif
    }
    return {data + offset, count, ticket};
  }
  [[nodiscard]] __host__ __device__ Extent slice(std::size_t offset) const {
    return slice(offset, offset > size ? 0 : size - offset);
  }

  template <Element U>
  [[nodiscard]] Extent<U> reinterpret() const {
    static_assert(KeepsConst<T, U>, "reinterpret_as cannot take const away.");
    check_array(data, size * sizeof(T), sizeof(U), alignof(U));
    return {reinterpret_cast<U*>(data), size * sizeof(T) / sizeof(U), ticket};
  }
};

template <Element T, OwnershipPolicy Ownership>
class BufferBase {
  static constexpr bool keeps_memory = !std::same_as<Ownership, Borrowed>;
  using ConstElement = std::conditional_t<std::same_as<Ownership, Owning>, const T, T>;

public:
  using element_type = T;
  using value_type = std::remove_const_t<T>;

  [[nodiscard]] __host__ __device__ T* data() noexcept { return extent_.data; }
  [[nodiscard]] __host__ __device__ ConstElement* data() const noexcept { return extent_.data; }
  [[nodiscard]] __host__ __device__ std::size_t size() const noexcept { return extent_.size; }
  [[nodiscard]] __host__ __device__ std::size_t size_bytes() const noexcept {
    return extent_.size * sizeof(T);
  }
  [[nodiscard]] __host__ __device__ bool empty() const noexcept { return extent_.size == 0; }
  /// -1 for a buffer that was never given memory or a stream.
  [[nodiscard]] __host__ __device__ int device() const noexcept { return extent_.ticket.device; }

  [[nodiscard]] __host__ __device__ DeviceView<T> view() & noexcept { return as<T>(extent_); }
  [[nodiscard]] __host__ __device__ DeviceView<ConstElement> view() const& noexcept {
    return as<ConstElement>(extent_);
  }

  /// Out of range, these throw std::out_of_range on the host and trap in a kernel.
  [[nodiscard]] __host__ __device__ DeviceView<T> subview(std::size_t offset, std::size_t count) & {
    return as<T>(extent_.slice(offset, count));
  }
  [[nodiscard]] __host__ __device__ DeviceView<ConstElement> subview(std::size_t offset,
                                                                     std::size_t count) const& {
    return as<ConstElement>(extent_.slice(offset, count));
  }
  [[nodiscard]] __host__ __device__ DeviceView<T> subview(std::size_t offset) & {
    return as<T>(extent_.slice(offset));
  }
  [[nodiscard]] __host__ __device__ DeviceView<ConstElement> subview(std::size_t offset) const& {
    return as<ConstElement>(extent_.slice(offset));
  }

  /// A temporary would free the memory under its view.
  void view() const&& requires keeps_memory = delete;
  void subview(std::size_t, std::size_t = 0) const&& requires keeps_memory = delete;

  [[nodiscard]] __host__ __device__ DevicePointer<T> device_pointer() noexcept {
    return DevicePointer<T>(extent_.data);
  }
  [[nodiscard]] __host__ __device__ DevicePointer<ConstElement> device_pointer() const noexcept {
    return DevicePointer<ConstElement>(extent_.data);
  }
  [[nodiscard]] __host__ __device__ RawView raw_view() const noexcept {
    return {extent_.data, size_bytes()};
  }

  /// Announces your own work on `stream`: it waits until the memory is ready, and the free waits
  /// for all that is queued on it by the time of the destructor or of done_on. A raw stream must
  /// live until then. Reads and writes are still yours to order.
  void use_on(const Stream& stream) const { detail::use_on(extent_.ticket, stream); }
  void done_on(const Stream& stream) const { detail::done_on(extent_.ticket, stream); }

protected:
  BufferBase() noexcept = default;
  __host__ __device__ explicit BufferBase(const Extent<T>& extent) noexcept : extent_(extent) {}

  [[nodiscard]] __host__ __device__ Extent<T>& extent() noexcept { return extent_; }
  [[nodiscard]] __host__ __device__ const Extent<T>& extent() const noexcept { return extent_; }

private:
  friend struct BufferAccess;

  template <Element U>
  __host__ __device__ static DeviceView<U> as(const Extent<T>& extent) noexcept {
    return DeviceView<U>(Extent<U>{extent.data, extent.size, extent.ticket});
  }

  Extent<T> extent_;
};

struct BufferAccess {
  template <Element T, OwnershipPolicy Ownership>
  __host__ __device__ static const Ticket& ticket(const BufferBase<T, Ownership>& buffer) noexcept {
    return buffer.extent_.ticket;
  }
  /// Of what is laid over a buffer.
  template <class Outer>
  requires requires(const Outer& outer) { outer.device_memory(); }
  static const Ticket& ticket(const Outer& outer) noexcept { return ticket(outer.device_memory()); }
  template <Element T>
  static void set_size(BufferBase<T, Owning>& buffer, std::size_t count) noexcept {
    buffer.extent_.size = count;
  }
};

}  // namespace gpubuf::detail

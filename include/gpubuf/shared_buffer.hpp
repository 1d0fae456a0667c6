// SharedBuffer: device memory with a counted owner of any type.
#pragma once

#include <concepts>
#include <cstddef>
#include <gpubuf/detail/buffer_base.hpp>
#include <gpubuf/device_view.hpp>
#include <gpubuf/ownership.hpp>
#include <gpubuf/stream.hpp>
#include <memory>
#include <utility>

namespace gpubuf {

/// Made by foreign(), or by share() on an owner. Copies and slices share the memory.
template <detail::Element T>
class DeviceBuffer<T, Foreign, NoDealloc> : public detail::BufferBase<T, Foreign> {
  using Base = detail::BufferBase<T, Foreign>;

public:
  DeviceBuffer() noexcept = default;
  DeviceBuffer(const detail::Extent<T>& extent, std::shared_ptr<const void> keeper) noexcept
      : Base(extent), keeper_(std::move(keeper)) {}

  DeviceBuffer(const DeviceBuffer&) noexcept = default;
  DeviceBuffer(DeviceBuffer&& other) noexcept : Base() { swap(other); }
  template <detail::Element U>
  requires(!std::is_const_v<U> && std::same_as<const U, T>) DeviceBuffer(SharedBuffer<U> other)
  noexcept
      : DeviceBuffer({other.data(), other.size(), other.extent().ticket},
                     std::move(other.keeper_)) {}
  DeviceBuffer& operator=(DeviceBuffer other) noexcept {
    swap(other);
    return *this;
  }
  ~DeviceBuffer() = default;

  void swap(DeviceBuffer& other) noexcept {
    std::swap(this->extent(), other.extent());
    keeper_.swap(other.keeper_);
  }
  friend void swap(DeviceBuffer& a, DeviceBuffer& b) noexcept { a.swap(b); }
  void reset() noexcept { DeviceBuffer().swap(*this); }

  [[nodiscard]] const Stream& stream() const noexcept {
    return detail::home_stream(this->extent().ticket);
  }

  /// Like subview, but the result keeps the whole memory alive.
  [[nodiscard]] DeviceBuffer slice(std::size_t offset, std::size_t count) const {
    return {this->extent().slice(offset, count), keeper_};
  }
  [[nodiscard]] DeviceBuffer slice(std::size_t offset) const {
    return {this->extent().slice(offset), keeper_};
  }

  /// Throws std::invalid_argument unless the size and the address suit U.
  template <detail::Element U>
  [[nodiscard]] SharedBuffer<U> reinterpret_as() const {
    return {this->extent().template reinterpret<U>(), keeper_};
  }

private:
  template <class, OwnershipPolicy, class>
  friend class DeviceBuffer;

  std::shared_ptr<const void> keeper_;
};

/// Device memory of another library that can describe itself.
template <class A>
concept DeviceAllocation = requires(A& allocation) {
  { allocation.data() } -> std::convertible_to<const void*>;
  { allocation.size_bytes() } -> std::convertible_to<std::size_t>;
  { allocation.device() } -> std::convertible_to<int>;
};

namespace detail {

struct ForeignKeeper {
  std::shared_ptr<const void> keeper;
  Ticket ticket;
};

/// Keeps dlclose from unloading the module that has this function.
[[gnu::visibility("default")]] void keep_deleter(void (*deleter)()) noexcept;

/// A `device` of `current_device` is the stream's.
[[gnu::visibility("default")]] ForeignKeeper keep_foreign(std::shared_ptr<const void> owner,
                                                          const void* data, std::size_t bytes,
                                                          int device, const Stream& stream);

template <Element T>
SharedBuffer<T> make_foreign(std::shared_ptr<const void> owner, DeviceView<T> memory,
                             const Stream& stream) {
  ForeignKeeper kept =
      keep_foreign(std::move(owner), memory.data(), memory.size_bytes(), memory.device(), stream);
  return {{memory.data(), memory.size(), kept.ticket}, std::move(kept.keeper)};
}

}  // namespace detail

/// Shares memory that `owner` keeps alive and that is ready in the order of `stream`. The owner is
/// released on a library thread, or in drain(), after the last copy is gone and the work on its
/// streams is done.
template <detail::Element T>
[[nodiscard]] SharedBuffer<T> foreign(std::shared_ptr<const void> owner, T* data, std::size_t count,
                                      const Stream& stream) {
  return detail::make_foreign(std::move(owner), borrow(data, count), stream);
}

template <detail::Element T, class Void>
requires(std::is_void_v<Void>&& detail::KeepsConst<Void, T>)
    [[nodiscard]] SharedBuffer<T> foreign(std::shared_ptr<const void> owner, Void* data,
                                          std::size_t count, const Stream& stream) {
  return foreign(std::move(owner), static_cast<T*>(data), count, stream);
}

template <detail::Element T>
[[nodiscard]] SharedBuffer<T> foreign(std::shared_ptr<const void> owner, DevicePointer<T> data,
                                      std::size_t count, const Stream& stream) {
  return foreign(std::move(owner), data.get(), count, stream);
}

/// The whole of `allocation`, which must hold a whole number of elements.
template <detail::Element T, DeviceAllocation A>
[[nodiscard]] SharedBuffer<T> foreign(std::shared_ptr<A> allocation, const Stream& stream) {
  if (!allocation) return foreign(nullptr, static_cast<T*>(nullptr), 0, stream);  // refused there
  using Void = std::conditional_t<std::is_const_v<T>, const void, void>;
  Void* const data = allocation->data();
  const auto bytes = static_cast<std::size_t>(allocation->size_bytes());
  detail::check_array(data, bytes, sizeof(T), alignof(T));
  const DeviceView<T> memory = borrow<T>(data, bytes / sizeof(T), allocation->device());
  return detail::make_foreign(std::move(allocation), memory, stream);
}

}  // namespace gpubuf

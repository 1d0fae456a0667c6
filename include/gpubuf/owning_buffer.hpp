// The DeviceBuffer that owns its memory.
#pragma once

#include <concepts>
#include <cstddef>
#include <gpubuf/detail/buffer_base.hpp>
#include <gpubuf/detail/policy_holder.hpp>
#include <gpubuf/device_view.hpp>
#include <gpubuf/ownership.hpp>
#include <gpubuf/shared_buffer.hpp>
#include <memory>
#include <type_traits>
#include <utility>

namespace gpubuf {

namespace detail {

/// Copies on the source's home stream, after the work that other streams are known to have on it.
[[gnu::visibility("default")]] void copy_contents(const Ticket& source, const void* from,
                                                  const Ticket& destination, const void* to,
                                                  std::size_t bytes);

}  // namespace detail

/// Made and freed in the order of its home stream, the one given to the constructor. Destroying it
/// is safe at any time and from any thread, and waits for the GPU only under Malloc.
template <detail::Element T, AllocationPolicy Policy>
class DeviceBuffer<T, Owning, Policy> : public detail::BufferBase<T, Owning> {
  using Base = detail::BufferBase<T, Owning>;
  using Holder = detail::PolicyHolder<Policy>;
  static constexpr bool pooled = std::same_as<Policy, Pooled>;

public:
  DeviceBuffer() noexcept requires std::default_initializable<Policy> {}

  /// The elements are uninitialised.
  DeviceBuffer(std::size_t count,
               const Stream& stream) requires std::default_initializable<Policy> {
    take(holder_.allocate(bytes_of(count), alignof(T), stream), count);
  }
  DeviceBuffer(std::size_t count, const Stream& stream, Policy policy) requires(!pooled)
      : holder_(std::move(policy)) {
    take(holder_.allocate(bytes_of(count), alignof(T), stream), count);
  }
  DeviceBuffer(std::size_t count, const Stream& stream, const DevicePool& pool) requires pooled {
    take(detail::pool_allocate(&pool, bytes_of(count), alignof(T), stream), count);
  }
  DeviceBuffer(std::size_t count, const Stream& stream, const Pooled& policy) requires pooled {
    take(detail::pool_allocate(policy.pool(), bytes_of(count), alignof(T), stream), count);
  }

  /// Takes over memory that `policy` can free. If this throws, the memory is still yours.
  [[nodiscard]] static DeviceBuffer adopt(T* data, std::size_t count, const Stream& stream,
                                          Policy policy = Policy()) requires(!pooled &&
                                                                             Holder::can_adopt) {
    detail::check_array(data, bytes_of(count), sizeof(T), alignof(T));
    DeviceBuffer result(Holder(std::move(policy)), {});
    auto* const memory = const_cast<std::remove_const_t<T>*>(data);
    result.take(detail::policy_adopt(memory, bytes_of(count), stream), count);
    return result;
  }

  /// The inverse of adopt. The home stream is made to wait for the uses on other streams, so the
  /// memory can be freed in its order; a graph that uses it is yours to outlive.
  [[nodiscard]] T* release() requires(!pooled && Holder::can_adopt) {
    if (record() != nullptr) detail::policy_release(*record(), this->data());
    return std::exchange(this->extent(), {}).data;
  }

  DeviceBuffer(DeviceBuffer&& other) noexcept
      : DeviceBuffer(std::move(other.holder_), std::exchange(other.extent(), {})) {}
  template <detail::Element U>
  requires(!std::is_const_v<U> && std::same_as<const U, T>)
      DeviceBuffer(DeviceBuffer<U, Owning, Policy>&& other)
  noexcept
      : DeviceBuffer(std::move(other.holder_),
                     {other.data(), other.size(), other.extent().ticket}) {
    other.extent() = {};
  }
  DeviceBuffer& operator=(DeviceBuffer&& other) noexcept {
    if (this == &other) return *this;
    reset();
    holder_.replace(std::move(other.holder_));
    this->extent() = std::exchange(other.extent(), {});
    return *this;
  }
  ~DeviceBuffer() { free(); }

  void swap(DeviceBuffer& other) noexcept { other = std::exchange(*this, std::move(other)); }
  friend void swap(DeviceBuffer& a, DeviceBuffer& b) noexcept { a.swap(b); }

  /// The reference is good until the buffer lets go of its memory.
  [[nodiscard]] const Stream& stream() const noexcept {
    return detail::home_stream(this->extent().ticket);
  }
  [[nodiscard]] decltype(auto) policy() const noexcept {
    return holder_.policy(this->extent().ticket);
  }

  /// Frees the memory and forgets the stream.
  void reset() noexcept {
    free();
    this->extent() = {};
  }

  /// Keeps the leading elements, with what other streams are known to be writing to them. New
  /// elements are uninitialised. Unless the policy can do without a copy, both sizes are allocated
  /// for a moment.
  void resize(std::size_t count) requires std::copy_constructible<Policy> {
    detail::Allocation same{const_cast<std::remove_const_t<T>*>(this->data()),
                            this->extent().ticket};
    if (record() != nullptr && holder_.try_resize(same, bytes_of(count))) return take(same, count);
    if (count == this->size()) return detail::end_views(this->extent().ticket);
    const detail::Allocation copy = allocate_copy(holder_, count);
    free();
    take(copy, count);
  }

  /// A copy on the same stream and policy, ordered as in resize.
  [[nodiscard]] DeviceBuffer clone() const requires std::copy_constructible<Policy> {
    DeviceBuffer result(Holder(holder_), {});
    if (record() != nullptr) result.take(allocate_copy(result.holder_, this->size()), this->size());
    return result;
  }

  /// Moves the memory into a SharedBuffer. Its views stay valid.
  [[nodiscard]] SharedBuffer<T> share() && {
    if (record() == nullptr) return {};
    const auto owner = std::make_shared<DeviceBuffer>(std::move(*this));
    return {owner->extent(), owner};
  }

  /// Moves the memory into an owner of U, or throws std::invalid_argument if it does not suit U.
  template <detail::Element U>
  [[nodiscard]] DeviceBuffer<U, Owning, Policy> reinterpret_as() && {
    const detail::Extent<U> extent = this->extent().template reinterpret<U>();
    this->extent() = {};
    return {std::move(holder_), extent};
  }

private:
  template <detail::Any, OwnershipPolicy, detail::Any>
  friend class DeviceBuffer;

  DeviceBuffer(Holder&& holder, const detail::Extent<T>& extent) noexcept
      : Base(extent), holder_(std::move(holder)) {}

  static std::size_t bytes_of(std::size_t count) { return detail::byte_size(count, sizeof(T)); }
  [[nodiscard]] detail::AllocationRecord* record() const noexcept {
    return this->extent().ticket.record;
  }

  void take(const detail::Allocation& allocation, std::size_t count) noexcept {
    this->extent() = {static_cast<T*>(allocation.data), count, allocation.ticket};
  }
  void free() noexcept {
    if (record() != nullptr) holder_.free(*record());
  }

  detail::Allocation allocate_copy(Holder& holder, std::size_t count) const {
    const detail::Ticket& ticket = this->extent().ticket;
    const detail::Allocation copy = holder.allocate_like(ticket, bytes_of(count), alignof(T));
    try {
      detail::copy_contents(ticket, this->data(), copy.ticket, copy.data,
                            bytes_of(count < this->size() ? count : this->size()));
    } catch (...) {
      holder.free(*copy.ticket.record);
      throw;
    }
    return copy;
  }

  [[no_unique_address]] Holder holder_;
};

}  // namespace gpubuf

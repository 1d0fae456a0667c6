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

#pragma GCC visibility push(default)
namespace detail {

[[noreturn]] void throw_no_home(const char* call);
std::size_t capacity_bytes(const Ticket& ticket) noexcept;

// The tickets below are those of owners that have a home.

/// Copies on the source's home stream, after the work that other streams are known to have on it.
void copy_contents(const Ticket& source, const Ticket& destination, std::size_t bytes);
/// Each stream that use_on has announced for the source is announced for the destination.
void hand_on_announcements(const Ticket& source, const Ticket& destination);
/// Orders the streams for a change of size within the capacity.
void resize_within(const Ticket& ticket, std::size_t old_bytes, std::size_t bytes);
/// Does nothing unless that debugging aid is on.
void poison_new_elements(const Ticket& ticket, std::size_t old_bytes, std::size_t bytes) noexcept;
void fill_contents(const Ticket& ticket, const void* pattern, std::size_t pattern_bytes);
void set_home(const Ticket& ticket, const Stream& stream);

/// Waits for the stream if the host can read `data`, except in a capture.
void finish_if_managed(const void* data, const Stream& stream);

}  // namespace detail
#pragma GCC visibility pop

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

  // Two mistakes, which would otherwise take 0 for a stream or list every constructor.
  template <detail::Number N, class... Rest>
  DeviceBuffer(std::size_t, N, const Rest&...) {
    static_assert(detail::never<N>,
                  "The second argument is a stream, not a value: write DeviceBuffer<T>::zeroed(n, "
                  "stream) or ::filled(n, value, stream), or Stream::legacy() for stream 0.");
  }
  template <std::integral N>
  explicit DeviceBuffer(N) {
    static_assert(detail::never<N>, "A buffer needs a stream: write DeviceBuffer<T>(n, stream).");
  }

  /// The fill is queued on `stream`. Under Pooled, `policy` may be a DevicePool.
  [[nodiscard]] static DeviceBuffer filled(std::size_t count, const T& value, const Stream& stream,
                                           Policy policy = Policy()) {
    return with_pattern({count, stream, std::move(policy)}, std::addressof(value), sizeof(T));
  }
  /// Every byte is 0.
  [[nodiscard]] static DeviceBuffer zeroed(std::size_t count, const Stream& stream,
                                           Policy policy = Policy()) {
    const std::byte zero{};
    return with_pattern({count, stream, std::move(policy)}, &zero, 1);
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
  /// memory can be freed in its order; a graph that uses it is yours to outlive. A policy that
  /// may need the size to free it gets shrink_to_fit first.
  [[nodiscard]] T* release() requires(!pooled && Holder::can_adopt) {
    if constexpr (!Holder::is_plain && std::copy_constructible<Policy>) shrink_to_fit();
    if (record() != nullptr) detail::policy_release(*record(), this->data());
    keeps_capacity_ = false;
    return std::exchange(this->extent(), {}).data;
  }

  DeviceBuffer(DeviceBuffer&& other) noexcept
      : DeviceBuffer(std::move(other.holder_), std::exchange(other.extent(), {}),
                     std::exchange(other.keeps_capacity_, false)) {}
  template <detail::Element U>
  requires(!std::is_const_v<U> && std::same_as<const U, T>)
      DeviceBuffer(DeviceBuffer<U, Owning, Policy>&& other)
  noexcept
      : DeviceBuffer(std::move(other.holder_), {other.data(), other.size(), other.extent().ticket},
                     std::exchange(other.keeps_capacity_, false)) {
    other.extent() = {};
  }
  DeviceBuffer& operator=(DeviceBuffer&& other) noexcept {
    if (this == &other) return *this;
    reset();
    holder_.replace(std::move(other.holder_));
    this->extent() = std::exchange(other.extent(), {});
    keeps_capacity_ = std::exchange(other.keeps_capacity_, false);
    return *this;
  }
  ~DeviceBuffer() { free(); }

  void swap(DeviceBuffer& other) noexcept { other = std::exchange(*this, std::move(other)); }
  friend void swap(DeviceBuffer& a, DeviceBuffer& b) noexcept { a.swap(b); }

  /// The reference is good until the buffer lets go of its memory or of that stream.
  [[nodiscard]] const Stream& stream() const noexcept { return detail::home_stream(ticket()); }
  /// Makes `stream` the home, after the work that the old one has queued. The old one need not live
  /// on, and later work there needs use_on. Views stay valid. It must be of the same device.
  void set_stream(const Stream& stream) {
    if (record() == nullptr) return take(holder_.allocate(0, alignof(T), stream), 0);
    detail::set_home(ticket(), stream);
  }
  [[nodiscard]] decltype(auto) policy() const noexcept { return holder_.policy(ticket()); }

  /// Frees the memory and forgets the stream.
  void reset() noexcept {
    free();
    this->extent() = {};
    keeps_capacity_ = false;
  }

  /// How many elements the memory holds.
  [[nodiscard]] std::size_t capacity() const noexcept {
    return detail::capacity_bytes(ticket()) / sizeof(T);
  }

  /// Keeps the leading elements, with what other streams are known to be writing to them, and the
  /// announcements of use_on. New elements are uninitialised. It ends the views unless it grows
  /// within the capacity. Past that, both sizes may be allocated for a moment.
  ///
  /// Shrinking gives memory back where that takes no copy, except after reserve, clear or an append
  /// that grew the capacity. Throws std::invalid_argument if there is no home stream.
  void resize(std::size_t count) requires std::copy_constructible<Policy> {
    if (record() == nullptr) detail::throw_no_home("resize");
    if (count > capacity()) {
      set_capacity(count);
    } else if (keeps_capacity_ || count >= this->size() || !try_give_back(count)) {
      set_size(count);
    }
    this->extent().size = count;
  }

  /// Grows the capacity to `count` as resize would, if it is less. From then on, until
  /// shrink_to_fit, the buffer gives no memory back.
  void reserve(std::size_t count) requires std::copy_constructible<Policy> {
    if (record() == nullptr) detail::throw_no_home("reserve");
    if (count > capacity()) set_capacity(count);
    keeps_capacity_ = true;
  }

  /// Drops the elements and ends the views. Keeps the memory, as after reserve.
  void clear() requires std::copy_constructible<Policy> {
    if (record() == nullptr) return;
    set_size(0);
    keeps_capacity_ = true;
  }

  /// Ends the views if there is capacity to give back, and may copy the elements.
  void shrink_to_fit() requires std::copy_constructible<Policy> {
    if (detail::capacity_bytes(ticket()) > this->size_bytes()) set_capacity(this->size());
    keeps_capacity_ = false;
  }

  /// A copy of the elements on the same stream and policy, ordered as in resize.
  [[nodiscard]] DeviceBuffer clone() const requires std::copy_constructible<Policy> {
    DeviceBuffer result(Holder(holder_), {});
    if (record() != nullptr)
      result.take(allocate_copy(result.holder_, this->size(), false), this->size());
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
    return {std::move(holder_), extent, std::exchange(keeps_capacity_, false)};
  }

private:
  template <class, OwnershipPolicy, class>
  friend class DeviceBuffer;

  DeviceBuffer(Holder&& holder, const detail::Extent<T>& extent,
               bool keeps_capacity = false) noexcept
      : Base(extent), holder_(std::move(holder)), keeps_capacity_(keeps_capacity) {}

  static DeviceBuffer with_pattern(DeviceBuffer buffer, const void* pattern, std::size_t bytes) {
    detail::fill_contents(buffer.ticket(), pattern, bytes);
    if constexpr (Holder::may_be_managed) detail::finish_if_managed(buffer.data(), buffer.stream());
    return buffer;
  }

  static std::size_t bytes_of(std::size_t count) { return detail::byte_size(count, sizeof(T)); }
  [[nodiscard]] const detail::Ticket& ticket() const noexcept { return this->extent().ticket; }
  [[nodiscard]] detail::AllocationRecord* record() const noexcept { return ticket().record; }

  void take(const detail::Allocation& allocation, std::size_t count) noexcept {
    this->extent() = {static_cast<T*>(allocation.data), count, allocation.ticket};
  }
  void free() noexcept {
    if (record() != nullptr) holder_.free(*record());
  }

  void set_size(std::size_t count) {
    detail::resize_within(ticket(), this->size_bytes(), bytes_of(count));
    const bool is_same = count == this->size() && !keeps_capacity_ && !Holder::keeps_address;
    if (count < this->size() || is_same) detail::end_views(this->extent().ticket);
    this->extent().size = count;
  }

  [[nodiscard]] std::size_t kept_by(std::size_t capacity) const noexcept {
    return capacity < this->size() ? capacity : this->size();
  }

  bool try_in_place(std::size_t capacity) {
    detail::Allocation same{const_cast<std::remove_const_t<T>*>(this->data()), ticket()};
    if (!holder_.try_resize(same, bytes_of(capacity))) return false;
    take(same, kept_by(capacity));
    return true;
  }

  void set_capacity(std::size_t capacity) {
    if (try_in_place(capacity)) return;
    const detail::Allocation copy = allocate_copy(holder_, capacity, true);
    free();
    take(copy, kept_by(capacity));
  }

  bool try_give_back(std::size_t count) {
    bool moves = count == 0;
    if constexpr (Holder::can_export) moves |= !detail::needs_all_pages(ticket(), bytes_of(count));
    return moves ? (set_capacity(count), true) : try_in_place(count);
  }

  detail::Allocation allocate_copy(Holder& holder, std::size_t capacity, bool replaces) const {
    const detail::Allocation copy = holder.allocate_like(ticket(), bytes_of(capacity), alignof(T));
    const std::size_t bytes = bytes_of(kept_by(capacity));
    try {
      detail::copy_contents(ticket(), copy.ticket, bytes);
      if (Holder::may_be_managed && bytes != 0) detail::finish_if_managed(copy.data, stream());
      if (replaces) detail::hand_on_announcements(ticket(), copy.ticket);
    } catch (...) {
      holder.free(*copy.ticket.record);
      throw;
    }
    return copy;
  }

  [[no_unique_address]] Holder holder_;
  bool keeps_capacity_ = false;
};

}  // namespace gpubuf

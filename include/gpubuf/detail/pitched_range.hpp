// Rows with gaps between them, in memory that something else keeps alive.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <concepts>
#include <cstddef>
#include <gpubuf/detail/operand.hpp>
#include <gpubuf/detail/pitched_operand.hpp>
#include <gpubuf/device_buffer.hpp>
#include <type_traits>

namespace gpubuf {

/// A size or a position in each dimension, outermost first: {y, x} or {z, y, x}.
template <std::size_t Rank>
struct PitchedExtents {
  static_assert(Rank == 2 || Rank == 3, "The rank is 2 or 3; for 1, use a DeviceBuffer.");

  PitchedExtents() noexcept = default;
  template <std::integral... Numbers>
  requires(sizeof...(Numbers) == Rank) __host__ __device__
      constexpr PitchedExtents(Numbers... numbers) noexcept
      : values{static_cast<std::size_t>(numbers)...} {}
  constexpr PitchedExtents(const std::array<std::size_t, Rank>& numbers) noexcept {
    for (std::size_t i = 0; i < Rank; ++i) values[i] = numbers[i];
  }

  __host__ __device__ constexpr std::size_t operator[](std::size_t dimension) const noexcept {
    return values[dimension];
  }
  friend bool operator==(const PitchedExtents&, const PitchedExtents&) = default;

  std::size_t values[Rank]{};
};

namespace detail {

enum class Place : bool { host, device };

/// PitchedView and PitchedSpan. Trivially copyable, and shallow-const like std::span.
template <Element T, std::size_t Rank, Place Where>
class PitchedRange {
  static constexpr bool on_device = Where == Place::device;
  using Byte = std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>;

public:
  using element_type = T;
  using value_type = std::remove_const_t<T>;
  static constexpr std::size_t rank = Rank;

  PitchedRange() noexcept = default;

  /// Over the start of a device range, or for a PitchedSpan a host range. A pitch of 0 leaves no
  /// gap. Throws std::invalid_argument if the layout overlaps itself or does not fit.
  template <TransferRange Range>
  requires(DeviceRange<Range> == on_device && Lasting<Range> &&
           AddsConstAtMost<ElementOf<Range>, T>)
      PitchedRange(Range&& range, PitchedExtents<Rank> extents, std::size_t pitch_bytes = 0,
                   std::size_t slice_pitch_bytes = 0)
      : extents_(extents),
        pitch_(pitch_bytes != 0 ? pitch_bytes : byte_size(extents[Rank - 1], sizeof(T))),
        slice_pitch_(slice_pitch_bytes != 0 || pitch_ == 0 ? slice_pitch_bytes
                                                           : byte_size(extents[Rank - 2], pitch_)) {
    const Operand whole = operand(range);
    lay_over(whole.data, whole.bytes, whole.ticket);
  }

  /// Over outside memory, which it does not protect; a `device` is as in borrow. A slice has
  /// `pointer.ysize` rows.
  PitchedRange(const cudaPitchedPtr& pointer, PitchedExtents<Rank> extents,
               int device = current_device) requires on_device
      : extents_(extents),
        pitch_(pointer.pitch),
        slice_pitch_(Rank == 3 && pitch_ != 0 ? byte_size(pointer.ysize, pitch_) : 0) {
    lay_over(static_cast<std::byte*>(pointer.ptr), max_object_bytes, {});
    memory_ = borrow(memory_.data(), memory_.size(), device);
    check_array(pointer.ptr, empty() ? 0 : sizeof(T), sizeof(T), alignof(T));
  }

  template <Element U>
  requires(!std::is_const_v<U> && std::same_as<const U, T>) __host__ __device__
      PitchedRange(const PitchedRange<U, Rank, Where>& other)
  noexcept
      : memory_(other.memory_),
        extents_(other.extents_),
        pitch_(other.pitch_),
        slice_pitch_(other.slice_pitch_) {}

  /// The first element.
  [[nodiscard]] __host__ __device__ T* data() const noexcept {
    return reinterpret_cast<T*>(memory_.data());
  }
  [[nodiscard]] __host__ __device__ PitchedExtents<Rank> extents() const noexcept {
    return extents_;
  }
  [[nodiscard]] __host__ __device__ std::size_t extent(std::size_t dimension) const noexcept {
    return extents_[dimension];
  }
  /// How many elements there are.
  [[nodiscard]] __host__ __device__ std::size_t size() const noexcept {
    return (Rank == 3 ? extents_[0] : 1) * height() * width();
  }
  [[nodiscard]] __host__ __device__ bool empty() const noexcept { return size() == 0; }
  /// From one row to the next, and from one slice to the next.
  [[nodiscard]] __host__ __device__ std::size_t pitch_bytes() const noexcept { return pitch_; }
  [[nodiscard]] __host__ __device__ std::size_t slice_pitch_bytes() const noexcept {
    return slice_pitch_;
  }
  /// In elements. Throws std::invalid_argument, or traps, if a pitch is no whole number of them.
  [[nodiscard]] __host__ __device__ PitchedExtents<Rank> strides() const {
    if (pitch_ % sizeof(T) != 0 || (Rank == 3 && slice_pitch_ % sizeof(T) != 0)) {
#ifdef __CUDA_ARCH__
      __trap();
#else
      throw_odd_pitch(pitch_, slice_pitch_, sizeof(T));
#endif
    }
    PitchedExtents<Rank> strides;
    strides.values[0] = slice_pitch_ / sizeof(T);
    strides.values[Rank - 2] = pitch_ / sizeof(T);
    strides.values[Rank - 1] = 1;
    return strides;
  }

  /// For cudaMemcpy3D. Throws std::invalid_argument if slices are no whole number of rows apart.
  [[nodiscard]] cudaPitchedPtr pitched_ptr() const {
    const bool has_slices = Rank == 3 && pitch_ != 0;
    if (has_slices && slice_pitch_ % pitch_ != 0) throw_odd_pitch(pitch_, slice_pitch_, pitch_);
    return {const_cast<value_type*>(data()), pitch_, width() * sizeof(T),
            has_slices ? slice_pitch_ / pitch_ : height()};
  }

  [[nodiscard]] __host__ __device__ PitchedRange view() const noexcept { return *this; }

  /// Out of range, these throw std::out_of_range on the host and trap in a kernel.
  [[nodiscard]] __host__ __device__ PitchedRange subview(PitchedExtents<Rank> origin,
                                                         PitchedExtents<Rank> extents) const {
    for (std::size_t i = 0; i < Rank; ++i) {
      if (origin[i] <= extents_[i] && extents[i] <= extents_[i] - origin[i]) continue;
#ifdef __CUDA_ARCH__
      __trap();
#else
      throw_bad_tile(origin.values, extents.values, extents_.values);
#endif
    }
    PitchedRange part = *this;
    part.extents_ = extents;
    part.memory_ = part.empty() ? memory_.subview(0, 0)
                                : memory_.subview(offset_of(origin), part.spanned_bytes());
    return part;
  }
  [[nodiscard]] __host__ __device__ PitchedRange<T, 2, Where> slice(std::size_t z) const
      requires(Rank == 3) {
    PitchedRange<T, 2, Where> plane;
    plane.memory_ = subview({z, 0, 0}, {1, height(), width()}).memory_;
    plane.extents_ = {height(), width()};
    plane.pitch_ = pitch_;
    plane.slice_pitch_ = slice_pitch_;
    return plane;
  }

  /// The start of a row, given {y} or {z, y}. Unchecked.
  template <std::integral... Indices>
  requires(sizeof...(Indices) == Rank - 1)
      [[nodiscard]] __host__ __device__ T* row(Indices... indices) const noexcept {
    return reinterpret_cast<T*>(memory_.data() + offset_of({indices..., 0}));
  }

  // An element. Unchecked.
#ifdef __CUDACC__
  template <std::integral... Indices>
  requires(on_device && sizeof...(Indices) == Rank) __device__ T& operator()(
      Indices... indices) const noexcept {
    return *reinterpret_cast<T*>(memory_.data() + offset_of({indices...}));
  }
#endif
  template <std::integral... Indices>
  requires(!on_device && sizeof...(Indices) == Rank) T& operator()(
      Indices... indices) const noexcept {
    return *reinterpret_cast<T*>(memory_.data() + offset_of({indices...}));
  }

  /// The bytes from the first element to the end of the last, gaps included.
  [[nodiscard]] const DeviceView<Byte>& device_memory() const noexcept requires on_device {
    return memory_;
  }
  [[nodiscard]] DevicePointer<T> device_pointer() const noexcept requires on_device {
    return DevicePointer<T>(data());
  }
  [[nodiscard]] int device() const noexcept requires on_device { return memory_.device(); }
  void use_on(const Stream& stream) const requires on_device { memory_.use_on(stream); }
  void done_on(const Stream& stream) const requires on_device { memory_.done_on(stream); }

  /// For the library's own use. It points into this object.
  [[nodiscard]] PitchedOperand as_operand() const noexcept {
    Operand whole = operand(memory_);
    whole.on_device = on_device;
    return {whole, extents_.values, sizeof(T), pitch_, slice_pitch_};
  }

private:
  template <Element, std::size_t, Place>
  friend class PitchedRange;

  [[nodiscard]] __host__ __device__ std::size_t height() const noexcept {
    return extents_[Rank - 2];
  }
  [[nodiscard]] __host__ __device__ std::size_t width() const noexcept {
    return extents_[Rank - 1];
  }
  [[nodiscard]] __host__ __device__ std::size_t offset_of(PitchedExtents<Rank> at) const noexcept {
    return (Rank == 3 ? at[0] * slice_pitch_ : 0) + at[Rank - 2] * pitch_ +
           at[Rank - 1] * sizeof(T);
  }
  [[nodiscard]] __host__ __device__ std::size_t spanned_bytes() const noexcept {
    PitchedExtents<Rank> last = extents_;
    for (std::size_t& index : last.values) --index;
    return offset_of(last) + sizeof(T);
  }

  void lay_over(std::byte* data, std::size_t room, const Ticket& ticket) {
    const std::size_t bytes =
        check_layout(extents_.values, sizeof(T), alignof(T), pitch_, slice_pitch_, room);
    memory_ = DeviceView<Byte>(Extent<Byte>{data, bytes, ticket});
  }

  DeviceView<Byte> memory_;  // with no ticket, it serves for host memory too
  PitchedExtents<Rank> extents_;
  std::size_t pitch_ = 0;
  std::size_t slice_pitch_ = 0;
};

/// A pitched buffer, view or span, or a reference to one.
template <class R>
concept Pitched = requires(R& range) {
  range.view().as_operand();
};

}  // namespace detail

/// Rows of device memory, and a kernel's argument. Like a DeviceView, it protects the owner that it
/// came from in each library call, and ends with that owner's views.
template <detail::Element T, std::size_t Rank>
using PitchedView = detail::PitchedRange<T, Rank, detail::Place::device>;

/// Rows of host memory, as one side of a copy.
template <detail::Element T, std::size_t Rank>
using PitchedSpan = detail::PitchedRange<T, Rank, detail::Place::host>;

}  // namespace gpubuf

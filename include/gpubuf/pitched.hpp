// Images and volumes: row-major arrays of rank 2 or 3, whose rows may have gaps between them.
//
// Copies and fills follow the rules of copy.hpp and fill.hpp, and leave the gaps alone.
#pragma once

#include <concepts>
#include <cstddef>
#include <gpubuf/copy.hpp>
#include <gpubuf/detail/pitched_range.hpp>
#include <gpubuf/device_buffer.hpp>
#include <gpubuf/fill.hpp>
#include <numeric>
#include <type_traits>
#include <utility>

#if __has_include(<cuda/std/mdspan>)
#include <cuda/std/array>
#include <cuda/std/mdspan>
#include <memory>
#endif

namespace gpubuf {

/// Owns rows that are aligned for textures. Its memory is a DeviceBuffer's, with the same lifetime.
template <detail::Element T, std::size_t Rank, AllocationPolicy Policy = Pooled>
class PitchedBuffer {
  using Storage = DeviceBuffer<T, Owning, Policy>;
  using View = PitchedView<T, Rank>;
  using ConstView = PitchedView<const T, Rank>;

  /// As that of cudaMallocPitch.
  static constexpr std::size_t row_alignment = alignof(T) > 512 ? alignof(T) : 512;
  struct alignas(row_alignment) Aligned {
    std::byte bytes[row_alignment];
  };

public:
  using element_type = T;
  using value_type = std::remove_const_t<T>;
  static constexpr std::size_t rank = Rank;

  PitchedBuffer() = default;

  /// The elements are uninitialised. Under Pooled, `policy` may be a DevicePool.
  PitchedBuffer(PitchedExtents<Rank> extents, const Stream& stream, Policy policy = Policy())
      : storage_(DeviceBuffer<Aligned, Owning, Policy>(bytes_for(extents) / row_alignment, stream,
                                                       std::move(policy))
                     .template reinterpret_as<T>()),
        view_(storage_, extents, pitch_for(extents)) {}
  /// A mistake, which would otherwise take 0 for a stream.
  template <detail::Number N, class... Rest>
  PitchedBuffer(PitchedExtents<Rank>, N, const Rest&...) {
    static_assert(detail::never<N>,
                  "The second argument is a stream, not a value: call fill_async, or write "
                  "Stream::legacy() for stream 0.");
  }

  PitchedBuffer(PitchedBuffer&& other) noexcept
      : storage_(std::move(other.storage_)), view_(std::exchange(other.view_, {})) {}
  PitchedBuffer& operator=(PitchedBuffer&& other) noexcept {
    storage_ = std::move(other.storage_);
    view_ = std::exchange(other.view_, {});
    return *this;
  }
  ~PitchedBuffer() = default;

  void reset() noexcept {
    storage_.reset();
    view_ = {};
  }
  /// Moves the memory, gaps included, into a SharedBuffer. Its views stay valid.
  [[nodiscard]] SharedBuffer<T> share() && {
    SharedBuffer<T> shared = std::move(storage_).share();
    view_ = {};
    return shared;
  }

  [[nodiscard]] View view() & noexcept { return view_; }
  [[nodiscard]] ConstView view() const& noexcept { return view_; }
  operator View() & noexcept requires(!std::is_const_v<T>) { return view_; }
  operator ConstView() const& noexcept { return view_; }
  [[nodiscard]] View subview(PitchedExtents<Rank> origin, PitchedExtents<Rank> extents) & {
    return view_.subview(origin, extents);
  }
  [[nodiscard]] ConstView subview(PitchedExtents<Rank> origin,
                                  PitchedExtents<Rank> extents) const& {
    return view_.subview(origin, extents);
  }
  [[nodiscard]] PitchedView<T, 2> slice(std::size_t z) & requires(Rank == 3) {
    return view_.slice(z);
  }
  [[nodiscard]] PitchedView<const T, 2> slice(std::size_t z) const& requires(Rank == 3) {
    return view_.slice(z);
  }

  /// A temporary would free the memory under its view.
  void view() const&& = delete;
  operator ConstView() const&& = delete;
  void subview(PitchedExtents<Rank>, PitchedExtents<Rank>) const&& = delete;
  void slice(std::size_t) const&& = delete;

  // As on a view.
  [[nodiscard]] T* data() noexcept { return view_.data(); }
  [[nodiscard]] const T* data() const noexcept { return view_.data(); }
  [[nodiscard]] DevicePointer<T> device_pointer() noexcept { return view_.device_pointer(); }
  [[nodiscard]] DevicePointer<const T> device_pointer() const noexcept {
    return view_.device_pointer();
  }
  [[nodiscard]] PitchedExtents<Rank> extents() const noexcept { return view_.extents(); }
  [[nodiscard]] std::size_t extent(std::size_t dimension) const noexcept {
    return view_.extent(dimension);
  }
  [[nodiscard]] std::size_t size() const noexcept { return view_.size(); }
  [[nodiscard]] bool empty() const noexcept { return view_.empty(); }
  [[nodiscard]] std::size_t pitch_bytes() const noexcept { return view_.pitch_bytes(); }
  [[nodiscard]] std::size_t slice_pitch_bytes() const noexcept { return view_.slice_pitch_bytes(); }
  [[nodiscard]] cudaPitchedPtr pitched_ptr() const { return view_.pitched_ptr(); }

  // As on a DeviceBuffer.
  [[nodiscard]] const Storage& device_memory() const noexcept { return storage_; }
  [[nodiscard]] int device() const noexcept { return storage_.device(); }
  [[nodiscard]] const Stream& stream() const noexcept { return storage_.stream(); }
  void set_stream(const Stream& stream) { storage_.set_stream(stream); }
  void use_on(const Stream& stream) const { storage_.use_on(stream); }
  void done_on(const Stream& stream) const { storage_.done_on(stream); }

private:
  // It is also a whole number of elements, so that there are strides.
  static std::size_t pitch_for(PitchedExtents<Rank> extents) {
    const std::size_t unit = std::lcm(row_alignment, sizeof(T));
    return (detail::byte_size(extents[Rank - 1], sizeof(T)) + unit - 1) / unit * unit;
  }
  static std::size_t bytes_for(PitchedExtents<Rank> extents) {
    std::size_t bytes = pitch_for(extents);
    for (std::size_t i = 0; i + 1 < Rank && bytes != 0; ++i)
      bytes = detail::byte_size(extents[i], bytes);
    return bytes;
  }

  Storage storage_;
  View view_;
};

namespace detail {

template <class R>
concept PitchedOnDevice = Pitched<R> && requires(R& range) {
  range.device_memory();
};

/// Its memory may outlive the full expression.
template <class R>
concept LastingPitched = Pitched<R> &&
    (std::is_lvalue_reference_v<R> || std::is_copy_constructible_v<std::remove_cvref_t<R>>);

template <class R>
concept WritablePitched = LastingPitched<R> && requires(R& range) {
  { range.data() } -> std::convertible_to<void*>;
};

/// A dense range in the part of a pitched one.
template <Element T>
struct DenseRange {
  using value_type = T;

  Operand whole;
  std::size_t count;

  [[nodiscard]] PitchedOperand as_operand() const noexcept {
    return {whole, {&count, 1}, sizeof(T), 0, 0};
  }
};

template <Pitched R>
auto layout_of(R& range) noexcept {
  return range.view();
}
template <TransferRange R>
DenseRange<ValueOf<R>> layout_of(R& range) {
  const Operand whole = operand(range);
  return {whole, whole.bytes / sizeof(ValueOf<R>)};
}

template <class R>
using PitchedValue = typename decltype(layout_of(std::declval<R&>()))::value_type;

template <class R>
concept OnDevice = PitchedOnDevice<R> || DeviceRange<R>;

template <class Source, class Destination>
concept OneIsDense = (Pitched<Source> && Writable<Destination>) ||
                     (TransferRange<Source> && WritablePitched<Destination>);

template <class Source, class Destination>
concept OfOneRank = Pitched<Source> && WritablePitched<Destination> &&
    std::same_as<decltype(std::declval<Source>().extents()),
                 decltype(std::declval<Destination>().extents())>;

template <class Source, class Destination>
concept PitchedPair = OneIsDense<Source, Destination> || OfOneRank<Source, Destination>;

template <class Source, class Destination>
concept OneIsOnDevice = OnDevice<Source> || OnDevice<Destination>;

/// As DestinationFor, where at least one side is pitched.
template <class Destination, class Source>
concept PitchedDestinationFor =
    PitchedPair<Source, Destination> && OneIsOnDevice<Source, Destination> &&
    std::same_as<PitchedValue<Source>, PitchedValue<Destination>>;

}  // namespace detail

/// Two pitched sides need equal extents. A dense range needs as many elements, in row-major order.
template <class Source, detail::PitchedDestinationFor<Source> Destination>
void copy_async(Source&& source, Destination&& destination, const Stream& stream) {
  detail::copy_pitched(detail::layout_of(source).as_operand(),
                       detail::layout_of(destination).as_operand(), stream,
                       detail::Completion::queued);
}

template <class Source, detail::PitchedDestinationFor<Source> Destination>
void copy_sync(Source&& source, Destination&& destination, const Stream& stream) {
  detail::copy_pitched(detail::layout_of(source).as_operand(),
                       detail::layout_of(destination).as_operand(), stream,
                       detail::Completion::finished);
}

/// The elements with no gaps. Complete on return.
template <detail::PitchedOnDevice Source>
[[nodiscard]] HostVector<detail::PitchedValue<Source>> to_host(const Source& source,
                                                               const Stream& stream) {
  HostVector<detail::PitchedValue<Source>> result(source.size());
  detail::make_pages(detail::operand(result));
  copy_sync(source, result, stream);
  return result;
}

template <detail::PitchedOnDevice Destination>
requires detail::WritablePitched<Destination>
void fill_async(Destination&& destination, const detail::PitchedValue<Destination>& value,
                const Stream& stream) {
  detail::fill_pitched(destination.view().as_operand(), std::addressof(value), sizeof(value),
                       stream);
}

template <detail::PitchedOnDevice Destination>
requires detail::WritablePitched<Destination>
void fill_bytes_async(Destination&& destination, unsigned char byte, const Stream& stream) {
  detail::fill_pitched(destination.view().as_operand(), &byte, 1, stream);
}

#if __has_include(<cuda/std/mdspan>)
/// With layout_stride; it throws as strides() does. It protects nothing.
template <detail::Element T, std::size_t Rank, detail::Place Where>
[[nodiscard]] __host__ __device__ auto as_mdspan(const detail::PitchedRange<T, Rank, Where>& view) {
  using Shape = cuda::std::dextents<std::size_t, Rank>;
  const PitchedExtents<Rank> steps = view.strides();
  cuda::std::array<std::size_t, Rank> extents{};
  cuda::std::array<std::size_t, Rank> strides{};
  for (std::size_t i = 0; i < Rank; ++i) {
    extents[i] = view.extent(i);
    strides[i] = steps[i] != 0 ? steps[i] : 1;  // an empty view may have none
  }
  return cuda::std::mdspan<T, Shape, cuda::std::layout_stride>(
      view.data(), cuda::std::layout_stride::mapping<Shape>(Shape(extents), strides));
}

template <detail::Element T, std::size_t Rank, AllocationPolicy Policy>
[[nodiscard]] auto as_mdspan(PitchedBuffer<T, Rank, Policy>& buffer) {
  return as_mdspan(buffer.view());
}
template <detail::Element T, std::size_t Rank, AllocationPolicy Policy>
[[nodiscard]] auto as_mdspan(const PitchedBuffer<T, Rank, Policy>& buffer) {
  return as_mdspan(buffer.view());
}
template <detail::Element T, std::size_t Rank, AllocationPolicy Policy>
void as_mdspan(const PitchedBuffer<T, Rank, Policy>&&) = delete;
#endif

}  // namespace gpubuf

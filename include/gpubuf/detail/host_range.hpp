// What counts as a range of host memory.
#pragma once

#include <concepts>
#include <cstddef>
#include <gpubuf/detail/checks.hpp>
#include <memory>
#include <ranges>
#include <type_traits>
#include <utility>

namespace gpubuf::detail {

template <class R>
concept StandardContiguous = std::ranges::contiguous_range<R&> && std::ranges::sized_range<R&>;

/// The host can dereference it. A pointer to device memory gives a proxy, not a reference.
template <class P>
concept HostPointer = std::is_lvalue_reference_v<decltype(*std::declval<P&>())> &&
    (std::is_pointer_v<P> || requires(P & pointer) {
      { pointer.get() } -> std::same_as<decltype(std::addressof(*pointer))>;
    });

/// A vector whose iterators do not say that they are contiguous, as thrust::host_vector's do not.
/// The allocator tells it from a view with gaps, and the iterator from an array of rows.
template <class R>
concept VectorLike = requires(R& vector) {
  typename std::remove_cvref_t<R>::allocator_type;
  { vector.size() } -> std::integral;
  { vector.data() } -> HostPointer;
  { *vector.begin() } -> std::same_as<decltype(*vector.data())>;
};

/// Under nvcc a view has iterators, which are for kernels.
template <class R>
concept KnowsDevicePointer = requires(R& range) {
  range.device_pointer();
};

template <class R>
concept ContiguousRange = !KnowsDevicePointer<R> && (StandardContiguous<R> || VectorLike<R>);

template <ContiguousRange R>
std::size_t range_size(R& range) {
  return static_cast<std::size_t>(std::ranges::size(range));
}

template <ContiguousRange R>
auto* range_data(R& range) {
  if constexpr (StandardContiguous<R>) {
    return std::ranges::data(range);
  } else {
    // Thrust's data() takes the address of front(), which an empty vector does not have.
    return range_size(range) == 0 ? nullptr : std::addressof(*range.data());
  }
}

/// With its const, if it has one.
template <ContiguousRange R>
using RangeElement = std::remove_pointer_t<decltype(range_data(std::declval<R&>()))>;

template <ContiguousRange R>
std::size_t range_bytes(R& range) {
  return byte_size(range_size(range), sizeof(RangeElement<R>));
}

template <class R>
concept HostRange = ContiguousRange<R> && Element<RangeElement<R>>;

template <class R, class T>
concept HostRangeOf = HostRange<R> && std::is_same_v < const RangeElement<R>,
const T > ;

}  // namespace gpubuf::detail

// What counts as a range of host memory.
#pragma once

#include <cstddef>
#include <gpubuf/detail/checks.hpp>
#include <ranges>
#include <type_traits>

namespace gpubuf::detail {

template <class R>
concept ContiguousRange = std::ranges::contiguous_range<R&> && std::ranges::sized_range<R&>;

/// With its const, if it has one.
template <ContiguousRange R>
using RangeElement = std::remove_reference_t<std::ranges::range_reference_t<R&>>;

template <ContiguousRange R>
std::size_t range_bytes(R& range) {
  return byte_size(static_cast<std::size_t>(std::ranges::size(range)), sizeof(RangeElement<R>));
}

template <class R>
concept HostRange = ContiguousRange<R> && Element<RangeElement<R>>;

template <class R, class T>
concept HostRangeOf = HostRange<R> && std::is_same_v < const RangeElement<R>,
const T > ;

}  // namespace gpubuf::detail

// One side of a transfer, as bytes, and the compile-time rules for a pair of sides.
#pragma once

#include <concepts>
#include <cstddef>
#include <gpubuf/detail/host_range.hpp>
#include <gpubuf/detail/ticket.hpp>
#include <gpubuf/device_buffer.hpp>
#include <type_traits>

namespace gpubuf::detail {

template <class R>
concept TransferRange = DeviceRange<R> || HostRange<R>;

struct Operand {
  std::byte* data = nullptr;  // a source is never written through this
  std::size_t bytes = 0;
  Ticket ticket;
  bool on_device = false;
};

template <TransferRange R>
auto* data_of(R& range) {
  if constexpr (DeviceRange<R>) {
    return range.data();
  } else {
    return range_data(range);
  }
}

template <TransferRange R>
using ElementOf = std::remove_pointer_t<decltype(data_of(std::declval<R&>()))>;

template <TransferRange R>
using ValueOf = std::remove_const_t<ElementOf<R>>;

template <TransferRange R>
Operand operand(R& range) {
  auto* const data =
      static_cast<std::byte*>(const_cast<void*>(static_cast<const void*>(data_of(range))));
  if constexpr (DeviceRange<R>) {
    return {data, range.size_bytes(), BufferAccess::ticket(range), true};
  } else {
    return {data, range_bytes(range), {}, false};
  }
}

/// Its memory may outlive the full expression: an lvalue, a span, a view or a shared buffer.
template <class R>
concept Lasting = std::is_lvalue_reference_v<R> ||
                  (!DeviceRange<R> && std::ranges::borrowed_range<R>) ||
                  (DeviceRange<R> && std::is_copy_constructible_v<std::remove_cvref_t<R>>);

template <class R>
concept Writable = TransferRange<R> && Lasting<R> && !std::is_const_v<ElementOf<R>>;

template <class Source, class Destination>
concept SameElements = std::same_as<ValueOf<Source>, ValueOf<Destination>>;

template <class Source, class Destination>
concept TouchesDevice = DeviceRange<Source> || DeviceRange<Destination>;

/// The same element type, at least one side on the device, and a destination that is neither const
/// nor a temporary container.
template <class Destination, class Source>
concept DestinationFor = Writable<Destination> && TransferRange<Source> &&
    SameElements<Source, Destination> && TouchesDevice<Source, Destination>;

}  // namespace gpubuf::detail

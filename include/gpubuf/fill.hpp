// Setting every element of device memory, in stream order. Neither call blocks.
#pragma once

#include <cstddef>
#include <gpubuf/detail/operand.hpp>
#include <gpubuf/device_buffer.hpp>
#include <gpubuf/stream.hpp>
#include <memory>

namespace gpubuf {

namespace detail {

[[gnu::visibility("default")]] void fill(const Operand& destination, const void* pattern,
                                         std::size_t pattern_bytes, const Stream& stream);

}  // namespace detail

/// `value` is read before the call returns.
template <DeviceRange Destination>
requires detail::Writable<Destination>
void fill_async(Destination&& destination, const detail::ValueOf<Destination>& value,
                const Stream& stream) {
  detail::fill(detail::operand(destination), std::addressof(value), sizeof(value), stream);
}

template <DeviceRange Destination>
requires detail::Writable<Destination>
void fill_bytes_async(Destination&& destination, unsigned char byte, const Stream& stream) {
  detail::fill(detail::operand(destination), &byte, 1, stream);
}

template <DeviceRange Destination>
requires detail::Writable<Destination>
void fill_bytes_async(Destination&& destination, std::byte byte, const Stream& stream) {
  detail::fill(detail::operand(destination), &byte, 1, stream);
}

}  // namespace gpubuf

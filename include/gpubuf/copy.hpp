// Copies between host ranges and device buffers.
//
// Sizes must be equal and the ranges must not overlap. Device and pinned memory is read and written
// in stream order. Pageable memory is finished with when the call returns, so such a call may
// block, and throws std::invalid_argument on a stream that is being captured.
#pragma once

#include <cstddef>
#include <gpubuf/detail/completion.hpp>
#include <gpubuf/detail/operand.hpp>
#include <gpubuf/device_buffer.hpp>
#include <gpubuf/host_vector.hpp>
#include <gpubuf/stream.hpp>
#include <new>
#include <utility>

namespace gpubuf {

#pragma GCC visibility push(default)
namespace detail {

struct Rectangle {
  std::size_t source_pitch;
  std::size_t destination_pitch;
  std::size_t width;
  std::size_t height;
};

void copy(const Operand& source, const Operand& destination, std::size_t element_bytes,
          const Stream& stream, Completion completion);
void copy_2d(const Operand& source, const Operand& destination, std::size_t element_bytes,
             const Rectangle& elements, const Stream& stream);

/// A finished download into memory whose pages may not exist yet.
void copy_to_fresh(const Operand& source, const Operand& destination, const Stream& stream);

template <HostRange Source, Any Buffer>
Buffer upload_into(Buffer buffer, Source& source, const Stream& stream) {
  copy(operand(source), operand(buffer), sizeof(ValueOf<Source>), stream, Completion::queued);
  return buffer;
}

}  // namespace detail
#pragma GCC visibility pop

template <detail::TransferRange Source, detail::DestinationFor<Source> Destination>
void copy_async(Source&& source, Destination&& destination, const Stream& stream) {
  detail::copy(detail::operand(source), detail::operand(destination),
               sizeof(detail::ValueOf<Source>), stream, detail::Completion::queued);
}

/// Also waits for `stream`, and for no other. Cannot be captured.
template <detail::TransferRange Source, detail::DestinationFor<Source> Destination>
void copy_sync(Source&& source, Destination&& destination, const Stream& stream) {
  detail::copy(detail::operand(source), detail::operand(destination),
               sizeof(detail::ValueOf<Source>), stream, detail::Completion::finished);
}

/// Copies `height` rows of `width` elements. Pitches are in elements too, and each range must hold
/// `(height - 1) * pitch + width` of them.
template <detail::TransferRange Source, detail::DestinationFor<Source> Destination>
void copy_2d_async(Source&& source, std::size_t source_pitch, Destination&& destination,
                   std::size_t destination_pitch, std::size_t width, std::size_t height,
                   const Stream& stream) {
  detail::copy_2d(detail::operand(source), detail::operand(destination),
                  sizeof(detail::ValueOf<Source>), {source_pitch, destination_pitch, width, height},
                  stream);
}

/// A new buffer on `stream`, with the upload queued.
template <detail::HostRange Source>
[[nodiscard]] DeviceBuffer<detail::ValueOf<Source>> to_device(Source&& source, const Stream& stream,
                                                              const Pooled& pool = {}) {
  using Buffer = DeviceBuffer<detail::ValueOf<Source>>;
  return detail::upload_into(Buffer(detail::range_size(source), stream, pool), source, stream);
}

template <detail::HostRange Source, AllocationPolicy Policy>
requires(!std::same_as<Policy, DevicePool>)
    [[nodiscard]] DeviceBuffer<detail::ValueOf<Source>, Owning, Policy> to_device(
        Source&& source, const Stream& stream, Policy policy) {
  using Buffer = DeviceBuffer<detail::ValueOf<Source>, Owning, Policy>;
  return detail::upload_into(Buffer(detail::range_size(source), stream, std::move(policy)), source,
                             stream);
}

/// Complete on return. Cannot be captured.
template <DeviceRange Source>
[[nodiscard]] HostVector<detail::ValueOf<Source>> to_host(const Source& source,
                                                          const Stream& stream) {
  static_assert(!std::same_as<detail::ValueOf<Source>, bool>,
                "std::vector<bool> is not contiguous: use reinterpret_as<unsigned char>() first.");
  HostVector<detail::ValueOf<Source>> result(source.size());
  detail::copy_to_fresh(detail::operand(source), detail::operand(result), stream);
  return result;
}

/// Waits for `stream`. Cannot be captured.
template <DeviceRange Source>
[[nodiscard]] detail::ValueOf<Source> read_value(const Source& source, std::size_t index,
                                                 const Stream& stream) {
  using T = detail::ValueOf<Source>;
  const auto element = source.subview(index, 1);
  alignas(T) std::byte value[sizeof(T)];
  detail::copy(detail::operand(element), {value, sizeof(T), {}, false}, sizeof(T), stream,
               detail::Completion::finished);
  return *std::launder(reinterpret_cast<T*>(value));
}

}  // namespace gpubuf

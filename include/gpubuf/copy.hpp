// Copies between host ranges and device buffers.
//
// Sizes must be equal and the ranges must not overlap. Device and pinned memory is read and written
// in stream order. Pageable memory is finished with when the call returns, so such a call may
// block, and throws std::invalid_argument on a stream that is being captured.
#pragma once

#include <cstddef>
#include <cstdint>
#include <gpubuf/detail/completion.hpp>
#include <gpubuf/detail/operand.hpp>
#include <gpubuf/device_buffer.hpp>
#include <gpubuf/host_vector.hpp>
#include <gpubuf/stream.hpp>
#include <initializer_list>
#include <new>
#include <span>
#include <type_traits>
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

void check_copy(const Operand& source, const Operand& destination, std::size_t element_bytes);
void copy(const Operand& source, const Operand& destination, std::size_t element_bytes,
          const Stream& stream, Completion completion);
void copy_2d(const Operand& source, const Operand& destination, std::size_t element_bytes,
             const Rectangle& elements, const Stream& stream);

/// Before a download into memory whose pages may not exist yet.
void make_pages(const Operand& destination) noexcept;

inline void copy_to_fresh(const Operand& source, const Operand& destination, const Stream& stream) {
  make_pages(destination);
  copy(source, destination, 1, stream, Completion::finished);
}

/// A queued copy, but one that waits for the stream if it would read host memory after the call.
/// Unless `captured_as` is null, it is refused in a capture under that name.
void copy_and_release(const Operand& source, const Operand& destination, std::size_t element_bytes,
                      const Stream& stream, const char* captured_as = nullptr);

template <HostRange Source, class Policy>
auto upload(Source& source, const Stream& stream, Policy&& policy) {
  using T = ValueOf<Source>;
  using P = std::remove_cvref_t<Policy>;
  DeviceBuffer<T, Owning, P> buffer(range_size(source), stream, std::forward<Policy>(policy));
  copy_and_release(operand(source), operand(buffer), sizeof(T), stream);
  if constexpr (PolicyHolder<P>::may_be_managed) finish_if_managed(buffer.data(), stream);
  return buffer;
}

/// Throws for a source that no copy could read, and in a capture.
void check_append(const Operand& source, std::size_t element_bytes, const Stream& stream);

/// Copies into the capacity, and then adds that to the size.
template <Element T, AllocationPolicy Policy>
void copy_to_end(const Operand& source, DeviceBuffer<T, Owning, Policy>& buffer,
                 const Stream& stream) {
  Operand end = operand(buffer);
  end.data += end.bytes;
  end.bytes = source.bytes;
  copy_and_release(source, end, sizeof(T), stream, "append");
  if constexpr (PolicyHolder<Policy>::may_be_managed) finish_if_managed(end.data, stream);
  BufferAccess::set_size(buffer, buffer.size() + source.bytes / sizeof(T));
}

/// Doubles the capacity, or takes just `count` if that is all that there is room for.
template <Element T, AllocationPolicy Policy>
void reserve_ahead(DeviceBuffer<T, Owning, Policy>& buffer, std::size_t count) {
  if (count == 0) return;
  const std::size_t doubled = 2 * buffer.capacity();
  const std::size_t least = device_alignment / sizeof(T);
  if (const std::size_t ample = doubled < least ? least : doubled; ample > count) {
    try {
      return buffer.reserve(ample);
    } catch (const std::bad_alloc&) {  // the smaller request reports it
    }
  }
  buffer.reserve(count);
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

/// A new buffer on `stream`, with the upload queued as by copy_async: a pinned source is read in
/// stream order, so leave it alone until then.
template <detail::HostRange Source, AllocationPolicy Policy>
requires(!std::same_as<Policy, DevicePool>)
    [[nodiscard]] DeviceBuffer<detail::ValueOf<Source>, Owning, Policy> to_device_async(
        Source&& source, const Stream& stream, Policy policy) {
  DeviceBuffer<detail::ValueOf<Source>, Owning, Policy> buffer(detail::range_size(source), stream,
                                                               std::move(policy));
  copy_async(source, buffer, stream);
  return buffer;
}

template <detail::HostRange Source>
[[nodiscard]] DeviceBuffer<detail::ValueOf<Source>> to_device_async(Source&& source,
                                                                    const Stream& stream,
                                                                    const Pooled& pool = {}) {
  return to_device_async<Source&, Pooled>(source, stream, pool);
}

/// A new buffer, whose elements are ready in the order of `stream`. The source has been read on
/// return, which for a pinned one means a wait for the stream. In a capture, each launch reads it.
template <detail::HostRange Source, AllocationPolicy Policy>
requires(!std::same_as<Policy, DevicePool>)
    [[nodiscard]] DeviceBuffer<detail::ValueOf<Source>, Owning, Policy> to_device(
        Source&& source, const Stream& stream, Policy policy) {
  return detail::upload(source, stream, std::move(policy));
}

template <detail::HostRange Source>
[[nodiscard]] DeviceBuffer<detail::ValueOf<Source>> to_device(Source&& source, const Stream& stream,
                                                              const Pooled& pool = {}) {
  return detail::upload(source, stream, pool);
}

template <detail::Element T, class... Policy>
[[nodiscard]] auto to_device(std::initializer_list<T> values, const Stream& stream,
                             Policy... policy) {
  return to_device(std::span(values), stream, std::move(policy)...);
}

/// Copies a host or device range, which may be part of the buffer, to its end on `stream`. Host
/// memory is finished with as in to_device. The capacity at least doubles when it must grow, which
/// ends the views. A buffer with no home gets `stream`. If it throws, the elements are as they
/// were. Cannot be captured, since a launch could not change the size.
template <detail::Element T, std::copy_constructible Policy, detail::TransferRange Source>
requires detail::DestinationFor<DeviceView<T>, Source>
void append(DeviceBuffer<T, Owning, Policy>& buffer, Source&& source, const Stream& stream) {
  detail::Operand from = detail::operand(source);
  const std::size_t count = buffer.size() + from.bytes / sizeof(T);
  if (count <= buffer.capacity() && buffer.device() >= 0)
    return detail::copy_to_end(from, buffer, stream);
  detail::check_append(from, sizeof(T), stream);
  if (buffer.device() < 0) buffer.set_stream(stream);
  if constexpr (detail::PolicyHolder<Policy>::keeps_address) {
    detail::PolicyHolder<Policy>::extend(detail::BufferAccess::ticket(buffer),
                                         detail::byte_size(count, sizeof(T)),
                                         [&] { detail::copy_to_end(from, buffer, stream); });
  } else {
    if (buffer.stream() != stream) detail::check_append(from, sizeof(T), buffer.stream());
    const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(from.data) -
                                  reinterpret_cast<std::uintptr_t>(buffer.data());
    const bool is_own = offset < buffer.size_bytes();
    detail::reserve_ahead(buffer, count);
    if (const detail::Operand moved = detail::operand(buffer); is_own)
      from = {moved.data + offset, from.bytes, moved.ticket, true};
    detail::copy_to_end(from, buffer, stream);
  }
}

template <detail::Element T, std::copy_constructible Policy>
void append(DeviceBuffer<T, Owning, Policy>& buffer,
            std::type_identity_t<std::initializer_list<T>> values, const Stream& stream) {
  append(buffer, std::span(values), stream);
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

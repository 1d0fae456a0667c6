// Managed memory, which the host and the devices reach at one address.
#pragma once

#include <cstddef>
#include <gpubuf/detail/buffer_base.hpp>
#include <gpubuf/device_buffer.hpp>
#include <gpubuf/stream.hpp>
#include <span>

#pragma GCC visibility push(default)

namespace gpubuf {

/// cudaMallocManaged. The host may use a new buffer at once, since a freed block is handed out
/// again only when the GPU is done with it. Freeing does not wait: cudaFree comes later, on a
/// library thread or in drain().
struct Managed {
  [[nodiscard]] void* allocate(std::size_t bytes, const Stream& stream) const;
  void deallocate(void* data, std::size_t bytes, const Stream& stream) const noexcept;
};

namespace detail {

template <>
inline constexpr UnorderedUser unordered_user_of<Managed> = UnorderedUser::host_at_once;

enum class PrefetchTo { device, host };

/// Throws std::invalid_argument if the view has ended, or is not of managed memory.
void require_managed(const Ticket& ticket, RawView memory);
void prefetch(const Ticket& ticket, RawView memory, PrefetchTo target, const Stream& stream);

}  // namespace detail
}  // namespace gpubuf

#pragma GCC visibility pop

namespace gpubuf {

/// The elements, for the host to read and write. It waits for nothing, so first synchronize with
/// the work that uses them. Throws std::invalid_argument unless the memory is managed.
template <detail::Element T>
[[nodiscard]] std::span<T> host_span(DeviceView<T> view) {
  detail::require_managed(detail::BufferAccess::ticket(view), view.raw_view());
  return {view.data(), view.size()};
}
template <detail::Element T>
[[nodiscard]] std::span<T> host_span(const SharedBuffer<T>& buffer) {
  return host_span(buffer.view());
}
template <detail::Element T>
[[nodiscard]] std::span<T> host_span(DeviceBuffer<T, Owning, Managed>& buffer) noexcept {
  return {buffer.data(), buffer.size()};
}
template <detail::Element T>
[[nodiscard]] std::span<const T> host_span(
    const DeviceBuffer<T, Owning, Managed>& buffer) noexcept {
  return {buffer.data(), buffer.size()};
}

/// A temporary would free the memory under its span.
template <detail::Element T>
void host_span(const SharedBuffer<T>&&) = delete;
template <detail::Element T>
void host_span(const DeviceBuffer<T, Owning, Managed>&&) = delete;

/// Moves the pages to the stream's device, in stream order. It is a hint, and is left out in a
/// capture and on a device that cannot prefetch. Throws std::invalid_argument unless the memory is
/// managed.
template <detail::Element T, OwnershipPolicy Ownership>
void prefetch_async(const detail::BufferBase<T, Ownership>& buffer, const Stream& stream) {
  detail::prefetch(detail::BufferAccess::ticket(buffer), buffer.raw_view(),
                   detail::PrefetchTo::device, stream);
}

/// The same, to the host.
template <detail::Element T, OwnershipPolicy Ownership>
void prefetch_to_host_async(const detail::BufferBase<T, Ownership>& buffer, const Stream& stream) {
  detail::prefetch(detail::BufferAccess::ticket(buffer), buffer.raw_view(),
                   detail::PrefetchTo::host, stream);
}

}  // namespace gpubuf

// fmt formatters, for fmt 9 and later. None reads device memory or calls CUDA, and each takes the
// width and alignment of a string.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <concepts>
#include <gpubuf/device_buffer.hpp>
#include <gpubuf/memory_scope.hpp>
#include <gpubuf/pinned_buffer.hpp>
#include <gpubuf/pool_stats.hpp>
#include <string>
#include <type_traits>

namespace gpubuf::detail {

template <OwnershipPolicy Ownership>
inline constexpr const char* ownership_name = std::same_as<Ownership, Owning>     ? "owning"
                                              : std::same_as<Ownership, Borrowed> ? "borrowed"
                                                                                  : "foreign";

template <Element T, OwnershipPolicy Ownership>
std::string text_of(const BufferBase<T, Ownership>& buffer) {
  return fmt::format("DeviceBuffer(device={}, data={}, size={}, bytes={}, {})", buffer.device(),
                     fmt::ptr(buffer.data()), buffer.size(), buffer.size_bytes(),
                     ownership_name<Ownership>);
}

template <Element T>
std::string text_of(const PinnedBuffer<T>& buffer) {
  return fmt::format("PinnedBuffer(data={}, size={}, bytes={})", fmt::ptr(buffer.data()),
                     buffer.size(), buffer.size_bytes());
}

template <Element T>
std::string text_of(DevicePointer<T> pointer) {
  return fmt::format("DevicePointer({})", fmt::ptr(pointer.get()));
}

inline std::string text_of(RawView view) {
  return fmt::format("RawView(data={}, bytes={})", view.data, view.size_bytes);
}

inline std::string text_of(const Stream& stream) {
  const cudaStream_t handle = stream.get();
  if (handle == nullptr) return "Stream(empty)";
  if (handle == cudaStreamLegacy) return "Stream(legacy)";
  if (handle == cudaStreamPerThread) return "Stream(per-thread)";
  return fmt::format("Stream({})", fmt::ptr(handle));
}

inline std::string text_of(const PoolStats& stats) {
  return fmt::format(
      "PoolStats(live={}, peak_live={}, reserved={}, peak_reserved={}, blocks={}, allocations={}, "
      "frees={}, largest_free={}, max={}{})",
      stats.live_bytes, stats.peak_live_bytes, stats.reserved_bytes, stats.peak_reserved_bytes,
      stats.live_blocks, stats.allocations, stats.frees, stats.largest_free_block,
      stats.max_bytes == unlimited ? "unlimited" : std::to_string(stats.max_bytes),
      stats.graph_bytes == 0 ? "" : fmt::format(", graphs={}", stats.graph_bytes));
}

inline std::string text_of(const MemoryUsage& usage) {
  return fmt::format("MemoryUsage(change={:+}, peak={}, allocations={}, frees={})",
                     usage.change_bytes, usage.peak_bytes, usage.allocations, usage.frees);
}

template <class T>
struct TextFormatter : fmt::formatter<fmt::string_view> {
  template <class Context>
  auto format(const T& value, Context& context) const {
    const std::string text = detail::text_of(value);
    return fmt::formatter<fmt::string_view>::format(text, context);
  }
};

}  // namespace gpubuf::detail

template <gpubuf::detail::Element T, gpubuf::OwnershipPolicy Ownership, class Dealloc>
struct fmt::formatter<gpubuf::DeviceBuffer<T, Ownership, Dealloc>>
    : gpubuf::detail::TextFormatter<gpubuf::DeviceBuffer<T, Ownership, Dealloc>> {};

/// Described like the other buffers; fmt::join lists its elements.
template <gpubuf::detail::Element T>
struct fmt::is_range<gpubuf::PinnedBuffer<T>, char> : std::false_type {};

template <gpubuf::detail::Element T>
struct fmt::formatter<gpubuf::PinnedBuffer<T>>
    : gpubuf::detail::TextFormatter<gpubuf::PinnedBuffer<T>> {};

template <class T>
struct fmt::formatter<gpubuf::DevicePointer<T>>
    : gpubuf::detail::TextFormatter<gpubuf::DevicePointer<T>> {};

template <>
struct fmt::formatter<gpubuf::RawView> : gpubuf::detail::TextFormatter<gpubuf::RawView> {};

template <>
struct fmt::formatter<gpubuf::Stream> : gpubuf::detail::TextFormatter<gpubuf::Stream> {};

template <>
struct fmt::formatter<gpubuf::PoolStats> : gpubuf::detail::TextFormatter<gpubuf::PoolStats> {};

template <>
struct fmt::formatter<gpubuf::MemoryUsage> : gpubuf::detail::TextFormatter<gpubuf::MemoryUsage> {};

// Buffers that grow in place: addresses are reserved up front, and pages follow the size.
#pragma once

#include <cstddef>
#include <gpubuf/copy.hpp>
#include <gpubuf/device_buffer.hpp>
#include <gpubuf/device_pool.hpp>
#include <optional>
#include <type_traits>
#include <utility>

#pragma GCC visibility push(default)

namespace gpubuf {

/// The buffer's `data()` never changes, even at a size of 0. Growing ends no view and breaks no
/// graph. Shrinking ends the views, and gives pages back to the driver once the work and the graphs
/// that may use them are done.
struct Growable {
  /// A larger size is a std::length_error. This many addresses are reserved, or as many as the pool
  /// could ever fill, and a process has about 128 TiB of them.
  std::size_t max_bytes = unlimited;
  /// Its limit and statistics cover the pages. None is the default pool of the stream's device.
  std::optional<DevicePool> pool{};

  [[nodiscard]] void* allocate(std::size_t bytes, const Stream& stream) const;
  void deallocate(void* data, std::size_t bytes, const Stream& stream) const noexcept;
};

namespace detail {

Allocation growable_allocate(const Growable& policy, std::size_t bytes, const Stream& stream);
/// DeviceBuffer::resize.
void growable_resize(Ticket& ticket, std::size_t bytes);
/// These two order nothing, and end no view. The second undoes the first.
void growable_extend(const Ticket& ticket, std::size_t count, std::size_t element_bytes);
void growable_take_back(const Ticket& ticket, std::size_t bytes) noexcept;

template <>
class PolicyHolder<Growable> {
public:
  static constexpr bool can_adopt = false;

  PolicyHolder() = default;
  explicit PolicyHolder(Growable policy) noexcept : policy_(std::move(policy)) {}
  void replace(PolicyHolder&& other) noexcept { policy_ = std::move(other.policy_); }

  /// A page is aligned for any type.
  Allocation allocate(std::size_t bytes, std::size_t, const Stream& stream) const {
    return growable_allocate(policy_, bytes, stream);
  }
  Allocation allocate_like(const Ticket& old, std::size_t bytes, std::size_t) const {
    return growable_allocate(policy_, bytes, home_stream(old));
  }
  static bool try_resize(Allocation& allocation, std::size_t bytes) {
    growable_resize(allocation.ticket, bytes);
    return true;
  }
  static void free(AllocationRecord& record) noexcept { pool_free(record); }
  [[nodiscard]] const Growable& policy(const Ticket&) const noexcept { return policy_; }

private:
  Growable policy_;
};

}  // namespace detail

/// Grows the buffer, and copies `source` to its end as copy_async would on `stream`. The source may
/// be part of the buffer. If it throws, the buffer is as it was.
template <detail::Element T, detail::TransferRange Source>
requires detail::DestinationFor<DeviceView<T>, Source>
void append(DeviceBuffer<T, Owning, Growable>& buffer, Source&& source, const Stream& stream) {
  using detail::BufferAccess;
  if (buffer.device() < 0) buffer = DeviceBuffer<T, Owning, Growable>(0, stream, buffer.policy());
  const detail::Operand from = detail::operand(source);
  const std::size_t before = buffer.size();
  const std::size_t count = from.bytes / sizeof(T);
  detail::growable_extend(BufferAccess::ticket(buffer), count, sizeof(T));
  BufferAccess::set_size(buffer, before + count);
  try {
    auto end = buffer.subview(before);
    detail::copy(from, detail::operand(end), sizeof(T), stream, detail::Completion::queued);
  } catch (...) {
    BufferAccess::set_size(buffer, before);
    detail::growable_take_back(BufferAccess::ticket(buffer), buffer.size_bytes());
    throw;
  }
}

}  // namespace gpubuf

#pragma GCC visibility pop

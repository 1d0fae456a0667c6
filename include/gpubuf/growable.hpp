// Buffers that grow in place: addresses are reserved up front, and pages follow the size.
#pragma once

#include <concepts>
#include <cstddef>
#include <gpubuf/copy.hpp>
#include <gpubuf/device_buffer.hpp>
#include <gpubuf/device_pool.hpp>
#include <optional>
#include <utility>

#pragma GCC visibility push(default)

namespace gpubuf {

/// The buffer's `data()` never changes, even at a size of 0. Growing ends no view and breaks no
/// graph. Shrinking ends the views, and gives pages back to the driver once the work and the graphs
/// that may use them are done.
struct Growable {
  /// A larger size is a std::length_error. This many addresses are reserved, or as many as the pool
  /// could ever fill. With no limit, the later ones among hundreds get fewer: a process has 128
  /// TiB.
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
void growable_extend(const Ticket& ticket, std::size_t bytes);
void growable_take_back(const Ticket& ticket, std::size_t bytes) noexcept;

template <>
class PolicyHolder<Growable> {
public:
  static constexpr bool can_adopt = false;
  static constexpr bool keeps_address = true;
  static constexpr bool can_export = false;
  static constexpr bool may_be_managed = false;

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
  /// Grows to just `bytes`, for as long as `use` does not throw.
  static void extend(const Ticket& ticket, std::size_t bytes, std::invocable auto use) {
    const std::size_t before = capacity_bytes(ticket);
    growable_extend(ticket, bytes);
    try {
      use();
    } catch (...) {
      growable_take_back(ticket, before);
      throw;
    }
  }
  static void free(AllocationRecord& record) noexcept { pool_free(record); }
  [[nodiscard]] const Growable& policy(const Ticket&) const noexcept { return policy_; }

private:
  Growable policy_;
};

}  // namespace detail

}  // namespace gpubuf

#pragma GCC visibility pop

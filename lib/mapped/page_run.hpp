// Pages of a device pool that lie side by side at addresses of their own, and so can always grow.
#pragma once

#include <atomic>
#include <memory>

#include "pool/device_pool_state.hpp"

namespace gpubuf::detail {

/// For a SpaceOwner, which keeps the pool alive, and lets only one thread change the size at a
/// time. Members that change it need a CallScope. The pool must map pages.
class PageRun {
public:
  /// Reserves addresses for `capacity` bytes, or for as many as the pool could ever have.
  PageRun(DevicePoolState& pool, std::size_t capacity);
  /// One page, at addresses that `claim` holds.
  PageRun(DevicePoolState& pool, std::shared_ptr<const AddressClaim> claim,
          const heap::Range& page);
  PageRun(const PageRun&) = delete;
  PageRun& operator=(const PageRun&) = delete;
  ~PageRun() { shrink_to(0); }

  [[nodiscard]] std::uintptr_t address() const noexcept { return address_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_.load(); }
  [[nodiscard]] std::uintptr_t end() const noexcept { return address() + size(); }
  [[nodiscard]] std::size_t capacity() const noexcept { return capacity_; }
  /// How many bytes of pages it takes to keep the first `bytes`.
  [[nodiscard]] std::size_t size_for(std::size_t bytes) const noexcept;

  /// To at least `bytes`, and by `step` if the limit allows. Waits at the limit like an allocation.
  void grow_to(std::size_t bytes, std::size_t step);
  /// Gives the driver the pages beyond `bytes`, which must be idle.
  void shrink_to(std::size_t bytes) noexcept;

private:
  void add(Extension& extension);

  DevicePoolState& pool_;
  PageTable& pages_;
  const std::size_t capacity_;
  const std::shared_ptr<const AddressClaim> claim_;
  const std::uintptr_t address_;
  std::atomic<std::size_t> size_{0};
};

}  // namespace gpubuf::detail

// Pages of a device pool that lie side by side at addresses of their own, and so can always grow.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>

#include "pool/device_pool_state.hpp"

namespace gpubuf::detail {

/// For a SpaceOwner, which keeps the pool alive, and lets only one thread change the size at a
/// time. Members that change it need a CallScope. The pool must map pages.
class ClaimedPages {
public:
  /// Reserves addresses for `capacity` bytes, or for as many as the pool could ever have.
  ClaimedPages(DevicePoolState& pool, std::size_t capacity)
      : pool_(pool),
        pages_(pool.space().pages),
        capacity_(round_up(std::min(capacity, pages_.mapper().most_bytes()), pages_.unit())),
        claim_(AddressClaim::make(std::max(capacity_, pages_.unit()), pages_.unit())),
        address_(claim_ ? claim_->range().address : 0) {
    if (!claim_) pool.throw_out_of_memory(capacity_, Shortage::addresses);
  }

  /// One page, at addresses that `claim` holds.
  ClaimedPages(DevicePoolState& pool, std::shared_ptr<const AddressClaim> claim,
               const heap::Range& page)
      : pool_(pool),
        pages_(pool.space().pages),
        capacity_(page.size),
        claim_(std::move(claim)),
        address_(page.address) {
    Extension extension{{address_, claim_->range().region, claim_, true}, page.size, page.size};
    add(extension);
  }

  ~ClaimedPages() { shrink_to(0); }

  [[nodiscard]] std::uintptr_t address() const noexcept { return address_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_.load(); }
  [[nodiscard]] std::uintptr_t end() const noexcept { return address() + size(); }
  [[nodiscard]] std::size_t capacity() const noexcept { return capacity_; }
  /// How many bytes of pages it takes to keep the first `bytes`.
  [[nodiscard]] std::size_t size_for(std::size_t bytes) const noexcept {
    return bytes == 0 ? 0 : pages_.round_up_to_page(address() + bytes) - address();
  }

  /// To at least `bytes`, and by `step` if the limit allows. Waits at the limit like an allocation.
  void grow_to(std::size_t bytes, std::size_t step) {
    const std::size_t before = size();
    if (bytes <= before) return;
    if (bytes > capacity_) {
      pool_.throw_out_of_memory(bytes,
                                bytes > pages_.max_bytes() ? Shortage::limit : Shortage::device);
    }
    const std::size_t unit = pages_.unit();
    const std::size_t least = round_up(bytes - before, unit);
    Extension extension{{end(), address(), claim_},
                        least,
                        std::clamp(round_down(step, unit), least, capacity_ - before)};
    add(extension);
  }

  /// Gives the driver the pages beyond `bytes`, which must be idle.
  void shrink_to(std::size_t bytes) noexcept {
    const std::size_t before = size();
    if (bytes >= before) return;
    size_.store(size_for(bytes));
    pool_.space().holdings.count_space(before, size());
    pages_.release(heap::Range{end(), before - size()});
    pool_.budget().note_free();
  }

private:
  void add(Extension& extension) {
    pool_.extend(extension);
    pool_.space().holdings.count_space(0, extension.grown.bytes());
    size_ += extension.grown.bytes();
  }

  DevicePoolState& pool_;
  PageTable& pages_;
  const std::size_t capacity_;
  const std::shared_ptr<const AddressClaim> claim_;
  const std::uintptr_t address_;
  std::atomic<std::size_t> size_{0};
};

}  // namespace gpubuf::detail

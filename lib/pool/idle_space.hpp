// The free space of a device pool that no work can touch, and that any stream may have.
#pragma once

#include <algorithm>
#include <cstddef>

#include "base/mutex.hpp"
#include "heap/heap.hpp"
#include "lifetime/pool_block.hpp"
#include "pages/page_table.hpp"

namespace gpubuf::detail {

/// Space from all streams merges here, and only its pages are ever unmapped. Thread-safe.
class IdleSpace {
public:
  explicit IdleSpace(const PageTable& pages) : pages_(pages), heap_(pool_blocks()) {}

  void add(heap::Bundle&& space) noexcept {
    const std::lock_guard lock(mutex_);
    heap_.add(std::move(space));
  }

  /// Up to `most` bytes of the smallest range that has `room`. False if there is none.
  [[nodiscard]] bool take(std::size_t room, std::size_t most, heap::Bundle& into) {
    const std::lock_guard lock(mutex_);
    heap::Block* const block = heap_.find(room);
    if (block != nullptr) heap_.extract(*block, block->address, std::min(block->size, most), into);
    return block != nullptr;
  }

  /// About the largest range, if `wanted` agrees.
  template <std::predicate<const heap::Range&> Wanted>
  void take_largest_if(Wanted wanted, heap::Bundle& into) {
    const std::lock_guard lock(mutex_);
    heap::Block* const block = heap_.among_largest();
    if (block != nullptr && wanted({block->address, block->size})) heap_.extract(*block, into);
  }

  /// Whole pages, until `into` has `bytes`, or `misses` ranges have turned out to hold none.
  void take_pages(std::size_t bytes, std::size_t misses, heap::Bundle& into) {
    const std::lock_guard lock(mutex_);
    if (into.bytes() < bytes) pages_.extract_pages(heap_, bytes, misses, 0, into);
  }

  [[nodiscard]] std::size_t bytes() const noexcept {
    const std::lock_guard lock(mutex_);
    return heap_.size();
  }
  [[nodiscard]] std::size_t largest() const noexcept {
    const std::lock_guard lock(mutex_);
    return heap_.largest_free();
  }

  template <std::invocable<const heap::Block&> Visit>
  void for_each(Visit visit) const {
    const std::lock_guard lock(mutex_);
    heap_.for_each_block(visit);
  }

  /// Aborts unless every invariant holds.
  void validate() const noexcept {
    const std::lock_guard lock(mutex_);
    heap_.validate();
    heap_.for_each_block([&](const heap::Block& block) {
      GPUBUF_VERIFY(block.free && pages_.covers(block.address, block.size));
    });
  }

private:
  const PageTable& pages_;
  mutable Mutex<LockRank::idle_space> mutex_;
  heap::Heap heap_;
};

/// Space that is out of the IdleSpace for a moment. What is left of it goes back.
struct IdleLoan {
  IdleSpace& lender;
  heap::Bundle space{};

  ~IdleLoan() { lender.add(std::move(space)); }
};

}  // namespace gpubuf::detail

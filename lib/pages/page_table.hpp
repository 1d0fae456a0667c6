// The pages that a device pool has, and its limit.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/bytes.hpp"
#include "base/spin.hpp"
#include "base/text.hpp"
#include "heap/heap.hpp"
#include "lifetime/sleepers.hpp"
#include "pages/page_mapper.hpp"

namespace gpubuf::detail {

/// They are mapped, or else *slabs*: whole cudaMalloc allocations. Thread-safe, but only one thread
/// at a time may grow it. Members that call CUDA need a CallScope. Pages that are passed in must be
/// idle, and in no heap.
class PageTable final : public Sleeper {
public:
  PageTable(Context& context, bool maps, std::size_t max_bytes, bool peer_access);
  ~PageTable();

  /// Whether a page can be parted from its address. Only then is there a mapper.
  [[nodiscard]] bool maps() const noexcept { return mapper_ != nullptr; }
  [[nodiscard]] PageMapper& mapper() const noexcept { return *mapper_; }
  /// Sizes are multiples of this.
  [[nodiscard]] std::size_t unit() const noexcept { return maps() ? mapper_->unit() : block_unit; }
  /// The least that is worth asking for, for a pool that has `held` bytes.
  [[nodiscard]] std::size_t step(std::size_t held) const noexcept;
  /// Whether grow() would put `bytes` right at `end`, where they merge with what lies below.
  [[nodiscard]] bool can_extend(std::uintptr_t end, std::size_t bytes) const {
    return maps() && mapper_->addresses().can_extend(end, bytes);
  }

  [[nodiscard]] std::size_t max_bytes() const noexcept { return max_bytes_; }
  [[nodiscard]] std::size_t reserved() const noexcept { return reserved_.load(); }
  [[nodiscard]] Peak& peak_reserved() noexcept { return peak_reserved_; }
  /// What the limit still allows, in whole units.
  [[nodiscard]] std::size_t room() const noexcept {
    return round_down(max_bytes_ - reserved(), unit());
  }

  /// Puts `bytes` of new memory into `grown`, as one range.
  [[nodiscard]] Shortage grow(const Placement& place, std::size_t bytes, heap::Bundle& grown);
  void release(heap::Bundle&& pages) noexcept;
  /// The same for pages that lie side by side.
  void release(const heap::Range& pages) noexcept;

  /// The end of the page that holds the byte before `end`, or `end` if there is none.
  [[nodiscard]] std::uintptr_t round_up_to_page(std::uintptr_t end) const noexcept;
  /// The pages that lie wholly in a range, by address. The caller keeps them from being released.
  [[nodiscard]] std::vector<Page*> pages_in(std::uintptr_t address, std::size_t bytes);
  /// The same for the one that starts at an address.
  [[nodiscard]] Page& page_at(std::uintptr_t address) noexcept {
    const std::lock_guard lock(lock_);
    return pages_.find(address)->second;
  }
  /// Notes that pages which lie side by side now begin at another address.
  void note_move(const heap::Range& from, const heap::Range& to) noexcept;

  template <std::invocable<const heap::Range&> Visit>
  void for_each(Visit visit) const {
    const std::lock_guard lock(lock_);
    for (const auto& [address, page] : pages_) visit(page.range);
  }

  /// Between these two no page is released, so that another thread's frees do not disturb falling
  /// asleep or waking. The second catches up.
  void freeze() noexcept;
  void thaw() noexcept;
  /// Throws std::invalid_argument.
  void refuse_if_asleep() const {
    refuse_if(is_asleep(), "the pool is asleep; call wake() on it first");
  }
  [[nodiscard]] bool holds(const void* data) const noexcept override {
    return covers(to_address(data), 1);
  }

  /// Takes whole pages out of a heap's free blocks until `into` has `bytes`, or `misses` blocks
  /// have turned out to hold none. The block that ends at `spared` is left alone.
  void extract_pages(heap::Heap& heap, std::size_t bytes, std::size_t misses, std::uintptr_t spared,
                     heap::Bundle& into) const;

  /// Whether pages cover all of a range.
  [[nodiscard]] bool covers(std::uintptr_t address, std::size_t bytes) const noexcept;

private:
  using Pages = std::map<std::uintptr_t, Page>;

  [[nodiscard]] Shortage add_slab(std::size_t bytes, std::vector<Page>& pages);
  void give_back(Page page) noexcept;

  Context& context_;
  const std::unique_ptr<PageMapper> mapper_;
  const std::size_t max_bytes_;
  std::atomic<std::size_t> reserved_{0};
  Peak peak_reserved_;

  mutable SpinLock<LockRank::innermost_spin> lock_;
  Pages pages_;
  bool is_frozen_ = false;
  Pages postponed_;  // released while it was frozen
};

}  // namespace gpubuf::detail

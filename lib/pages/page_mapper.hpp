// Pages that are mapped into reserved addresses, so that memory can grow in place and be moved.
#pragma once

#include "order/wait_list.hpp"
#include "pages/page.hpp"

namespace gpubuf::detail {

/// Members need a CallScope, and may be called from several threads.
class PageMapper {
public:
  PageMapper(Context& context, std::size_t max_bytes, bool peer_access);
  ~PageMapper() {
    for (const auto& [key, entry] : former_.entries()) vacate(entry.item);
  }

  /// Sizes are multiples of this.
  [[nodiscard]] std::size_t unit() const noexcept { return unit_; }
  /// The most that the pool could ever have mapped.
  [[nodiscard]] std::size_t most_bytes() const noexcept { return limit_; }
  [[nodiscard]] AddressSpace& addresses() noexcept { return addresses_; }

  /// Lays `bytes` of new memory side by side in one region, and puts its pages in `pages`.
  [[nodiscard]] Shortage grow(const Placement& place, std::size_t bytes, std::vector<Page>& pages);
  /// The GPU must be done with the page.
  void release(Page page) noexcept;

  /// For addresses that moved pages have left, and that work before `fence` may use. They cost no
  /// memory until one of those pages is given back, and are unmapped then or by unmap_former.
  void unmap_after(const heap::Range& range, const FencePtr& fence) { former_.add(range, {fence}); }
  void unmap_former() noexcept {
    former_.collect(every_stream, [this](const heap::Range& range) { vacate(range); });
  }

  /// Maps pages that lie side by side at `address` as well. False if the device is full.
  [[nodiscard]] bool map_again(std::span<Page* const> pages, std::uintptr_t address) {
    bool is_clean = true;
    return map_pages(pages, address, access_, is_clean);
  }
  /// The same as an *alias*: a second address that a page keeps, also through sleep, until it is
  /// removed. The GPU must be done with an alias by then, and the page must outlive it.
  [[nodiscard]] bool add_alias(Page& page, std::uintptr_t address);
  void remove_alias(Page& page, std::uintptr_t address) noexcept;

  /// Gives a page's memory back and keeps its addresses.
  void put_to_sleep(Page& page) noexcept;
  /// New memory for sleeping pages that lie side by side. False if the device is full; then, as
  /// when it throws, they all sleep on.
  [[nodiscard]] bool wake(std::span<Page* const> pages);

private:
  enum class Rdma { untried, on, off };

  void vacate(const heap::Range& range) noexcept {
    if (unmap(range)) addresses_.give_back(range);
  }
  [[nodiscard]] bool add_page(std::size_t size, std::vector<Page>& made) const;
  Shortage lay_out(const Placement& place, std::size_t bytes, std::vector<Page>& pages);

  const int device_;
  const std::size_t unit_;
  const std::size_t device_bytes_ = DeviceMemory::now().total;
  const std::size_t limit_;
  const Access access_;
  std::atomic<int> coarse_pages_left_;
  std::atomic<Rdma> rdma_;
  AddressSpace addresses_;
  // Guards the aliases of every page, and whether a page that may have some has memory.
  Mutex<LockRank::driver> aliases_mutex_;
  PendingList<heap::Range> former_;
};

}  // namespace gpubuf::detail

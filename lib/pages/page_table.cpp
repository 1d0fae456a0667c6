#include "pages/page_table.hpp"

#include <algorithm>
#include <iterator>
#include <mutex>
#include <stdexcept>
#include <vector>

#include "lifetime/pool_block.hpp"

namespace gpubuf::detail {

PageTable::~PageTable() {
  end_sleep();
  for (auto& [address, page] : pages_) source_->release(std::move(page));
}

PageTable::Pages::node_type PageTable::take(std::uintptr_t address) noexcept {
  const std::lock_guard lock(lock_);
  GPUBUF_ASSERT(pages_.contains(address));
  return pages_.extract(address);
}

Shortage PageTable::grow(const Placement& place, std::size_t bytes, heap::Bundle& grown) {
  refuse_if_asleep();
  if (bytes > room()) return Shortage::limit;
  std::vector<Page> pages;
  if (const Shortage shortage = source_->grow(place, bytes, pages); shortage != Shortage::none)
    return shortage;

  const heap::Range row{pages.front().range.address, bytes, pages.front().range.region};
  Pages added;
  try {
    for (const Page& page : pages) added.try_emplace(page.range.address);
    grown.merge(heap::Bundle(row, pool_blocks()));
  } catch (...) {
    for (Page& page : pages) {
      // The caller still holds the addresses that it held.
      if (place.region != 0) source_->mapper()->put_to_sleep(page);
      if (place.region == 0) source_->release(std::move(page));
    }
    throw;
  }
  for (Page& page : pages) added.at(page.range.address) = std::move(page);
  const std::lock_guard lock(lock_);
  pages_.merge(added);
  peak_reserved_.store(std::max(peak_reserved(), reserved_ += row.size));
  return Shortage::none;
}

std::size_t PageTable::release_page(std::uintptr_t address) noexcept {
  Pages::node_type node = take(address);
  const std::size_t size = node.mapped().range.size;
  {
    const std::lock_guard lock(lock_);
    if (is_frozen_) return postponed_.insert(std::move(node)), size;
  }
  source_->release(std::move(node.mapped()));
  reserved_ -= size;
  return size;
}

void PageTable::release(heap::Bundle&& pages) noexcept {
  for (; !pages.empty(); pages.drop_last()) release(pages.last());
}

void PageTable::release(const heap::Range& pages) noexcept {
  for (std::uintptr_t address = pages.address; address < pages.end();)
    address += release_page(address);
}

std::uintptr_t PageTable::round_up_to_page(std::uintptr_t end) const noexcept {
  const std::lock_guard lock(lock_);
  const auto above = pages_.lower_bound(end);
  return above == pages_.begin() ? end : std::max(end, std::prev(above)->second.range.end());
}

std::vector<Page*> PageTable::pages_in(std::uintptr_t address, std::size_t bytes) {
  std::vector<Page*> found;
  const std::lock_guard lock(lock_);
  for (auto page = pages_.lower_bound(address);
       page != pages_.end() && page->second.range.end() - address <= bytes; ++page) {
    found.push_back(&page->second);
  }
  return found;
}

void PageTable::note_move(const heap::Range& from, const heap::Range& to) noexcept {
  const std::lock_guard lock(lock_);
  for (std::size_t offset = 0; offset < from.size;) {
    Pages::node_type node = pages_.extract(from.address + offset);
    heap::Range& range = node.mapped().range;
    range = {node.key() = to.address + offset, range.size, to.region};
    offset += range.size;
    pages_.insert(std::move(node));
  }
}

void PageTable::freeze() noexcept {
  const std::lock_guard lock(lock_);
  is_frozen_ = true;
}

void PageTable::thaw() noexcept {
  Pages postponed;
  {
    const std::lock_guard lock(lock_);
    is_frozen_ = false;
    postponed.swap(postponed_);
  }
  for (auto& [address, page] : postponed) {
    reserved_ -= page.range.size;
    source_->release(std::move(page));
  }
}

void PageTable::throw_asleep() {
  throw std::invalid_argument("gpubuf: the pool is asleep; call wake() on it first");
}

void PageTable::extract_pages(heap::Heap& heap, std::size_t bytes, std::size_t misses,
                              std::uintptr_t spared, heap::Bundle& into) const {
  std::vector<std::pair<heap::Block*, heap::Range>> found;
  std::size_t total = into.bytes();
  heap.merge_delayed();
  heap.for_each_free(source_->unit(), [&](heap::Block& block) {
    const std::size_t before = total;
    const std::lock_guard lock(lock_);
    // From the top down, so that what stays can grow in place again.
    for (auto above = pages_.lower_bound(block.end());
         above != pages_.begin() && total < bytes && block.end() != spared;) {
      const heap::Range& page = (--above)->second.range;
      if (page.address < block.address) break;
      if (page.end() > block.end()) continue;
      found.emplace_back(&block, page);
      total += page.size;
    }
    return total < bytes && (total != before || --misses != 0);
  });
  // Taking a block's upper part leaves the same node standing for the lower.
  for (const auto& [block, page] : found) heap.extract(*block, page.address, page.size, into);
}

bool PageTable::covers(std::uintptr_t address, std::size_t bytes) const noexcept {
  const std::lock_guard lock(lock_);
  auto page = pages_.upper_bound(address);
  if (page == pages_.begin()) return false;
  std::uintptr_t reached = address;
  for (--page; page != pages_.end() && page->first <= reached && reached < address + bytes;
       ++page) {
    reached = std::max(reached, page->second.range.end());
  }
  return reached >= address + bytes;
}

}  // namespace gpubuf::detail

#include "pages/page_table.hpp"

#include <algorithm>
#include <iterator>
#include <mutex>
#include <vector>

#include "lifetime/pool_block.hpp"

namespace gpubuf::detail {

PageTable::~PageTable() {
  for (auto& [address, page] : pages_) source_->release(std::move(page));
}

PageTable::Pages::node_type PageTable::take(std::uintptr_t address) noexcept {
  const std::lock_guard lock(lock_);
  GPUBUF_ASSERT(pages_.contains(address));
  return pages_.extract(address);
}

Shortage PageTable::grow(std::uintptr_t end, std::size_t bytes, heap::Bundle& moved,
                         heap::Bundle& grown) {
  if (bytes > room()) return Shortage::limit;
  // The nodes of the moved pages stay here, so that putting them back cannot fail.
  Pages lent;
  std::vector<Page> pages;
  pages.reserve(moved.bytes() / source_->unit());
  moved.for_each([&](const heap::Range& range) {
    pages.push_back(std::move(lent.insert(take(range.address)).position->second));
  });
  const auto forget_moved = [&] {
    reserved_ -= moved.bytes();
    const heap::Bundle gone(std::move(moved));
  };
  const auto recover = [&] {
    if (pages.empty()) return forget_moved();
    for (Page& page : pages) lent.at(page.range.address) = std::move(page);
    const std::lock_guard lock(lock_);
    pages_.merge(lent);
  };
  try {
    if (const Shortage shortage = source_->grow(end, bytes, pages); shortage != Shortage::none) {
      recover();
      return shortage;
    }
  } catch (...) {
    recover();
    throw;
  }

  const heap::Range row{pages.front().range.address, bytes + moved.bytes(),
                        pages.front().range.region};
  forget_moved();
  Pages added;
  try {
    for (const Page& page : pages) added.try_emplace(page.range.address);
    grown.merge(heap::Bundle(row, pool_blocks()));
  } catch (...) {
    for (Page& page : pages) source_->release(std::move(page));
    throw;
  }
  for (Page& page : pages) added.at(page.range.address) = std::move(page);
  const std::lock_guard lock(lock_);
  pages_.merge(added);
  peak_reserved_.store(std::max(peak_reserved(), reserved_ += row.size));
  return Shortage::none;
}

void PageTable::release(heap::Bundle&& pages) noexcept {
  for (; !pages.empty(); pages.drop_last()) {
    source_->release(std::move(take(pages.last().address).mapped()));
    reserved_ -= pages.last().size;
  }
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

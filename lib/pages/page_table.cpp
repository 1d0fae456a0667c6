#include "pages/page_table.hpp"

#include "observe/sanitizer.hpp"

namespace gpubuf::detail {

namespace {

constexpr std::size_t smallest_slab = 2 * mib;  // the driver's own unit
constexpr std::size_t largest_shared_slab = 64 * mib;

}  // namespace

PageTable::PageTable(Context& context, bool maps, std::size_t max_bytes, bool peer_access)
    : context_(context),
      mapper_(maps ? new PageMapper(context, max_bytes, peer_access) : nullptr),
      max_bytes_(max_bytes) {
  for (const int peer : peer_access && !maps ? peers_of(context.device()) : std::vector<int>()) {
    const CallScope scope(Context::of(peer));
    const cudaError_t result = consume_error(cudaDeviceEnablePeerAccess(context.device(), 0));
    if (result != cudaErrorPeerAccessAlreadyEnabled) check(result, "cudaDeviceEnablePeerAccess");
  }
}

PageTable::~PageTable() {
  end_sleep();
  for (auto& [address, page] : pages_) give_back(std::move(page));
}

std::size_t PageTable::step(std::size_t held) const noexcept {
  return maps() ? unit()
                : std::clamp(round_up(held / 4, smallest_slab), smallest_slab, largest_shared_slab);
}

Shortage PageTable::add_slab(std::size_t bytes, std::vector<Page>& pages) {
  pages.reserve(1);
  void* slab = nullptr;
  if (!check_allocation(cudaMalloc(&slab, bytes), "cudaMalloc", bytes)) return Shortage::device;
  if (sanitizer::attached()) sanitizer::add_slab(slab, bytes);
  pages.push_back({{to_address(slab), bytes, to_address(slab)}, {}});
  return Shortage::none;
}

void PageTable::give_back(Page page) noexcept {
  if (maps()) return mapper_->release(std::move(page));
  if (!context_.alive()) return;
  void* const slab = to_pointer(page.range.address);
  if (sanitizer::attached()) sanitizer::remove_slab(slab);
  retry_or_report([&] { check(cudaFree(slab), "cudaFree", page.range.size); });
}

Shortage PageTable::grow(const Placement& place, std::size_t bytes, heap::Bundle& grown) {
  refuse_if_asleep();
  if (bytes > room()) return Shortage::limit;
  std::vector<Page> pages;
  const Shortage shortage = maps() ? mapper_->grow(place, bytes, pages) : add_slab(bytes, pages);
  if (shortage != Shortage::none) return shortage;

  const heap::Range row{pages.front().range.address, bytes, pages.front().range.region};
  Pages added;
  const auto undo = on_throw([&] {
    // The caller still holds the addresses that it held.
    for (Page& page : pages)
      place.region != 0 ? mapper_->put_to_sleep(page) : give_back(std::move(page));
  });
  for (const Page& page : pages) added.try_emplace(page.range.address);
  grown.merge(heap::Bundle(row, pool_blocks()));
  for (Page& page : pages) added.at(page.range.address) = std::move(page);
  const std::lock_guard lock(lock_);
  pages_.merge(added);
  peak_reserved_.raise(reserved_ += row.size);
  return Shortage::none;
}

void PageTable::release(heap::Bundle&& pages) noexcept {
  for (; !pages.empty(); pages.drop_last()) release(pages.last());
}

void PageTable::release(const heap::Range& pages) noexcept {
  for (std::uintptr_t address = pages.address; address < pages.end();) {
    std::unique_lock lock(lock_);
    GPUBUF_ASSERT(pages_.contains(address));
    Pages::node_type node = pages_.extract(address);
    const std::size_t size = node.mapped().range.size;
    address += size;
    if (is_frozen_) {
      postponed_.insert(std::move(node));
      continue;
    }
    lock.unlock();
    give_back(std::move(node.mapped()));
    reserved_ -= size;
  }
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
  std::unique_lock lock(lock_);
  is_frozen_ = false;
  Pages postponed = std::exchange(postponed_, {});
  lock.unlock();
  for (auto& [address, page] : postponed) {
    reserved_ -= page.range.size;
    give_back(std::move(page));
  }
}

void PageTable::extract_pages(heap::Heap& heap, std::size_t bytes, std::size_t misses,
                              std::uintptr_t spared, heap::Bundle& into) const {
  std::vector<std::pair<heap::Block*, heap::Range>> found;
  std::size_t total = into.bytes();
  heap.merge_delayed();
  heap.for_each_free(unit(), [&](heap::Block& block) {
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

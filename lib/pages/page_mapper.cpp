#include "pages/page_mapper.hpp"

namespace gpubuf::detail {
namespace {

// Mapping a page takes the same 45 us whatever its size, but one small live block keeps all of it
// from going back. So only large requests get coarse pages, and only for a share of the limit.
constexpr std::size_t fewest_pages_per_limit = 256;
constexpr std::size_t coarse_page = largest_page_bytes;
constexpr std::size_t smallest_coarse_request = 8 * coarse_page;
constexpr std::size_t limit_per_coarse_byte = 16;
// Once a large block is freed, its low end is where the next small ones go.
constexpr std::size_t fine_head = 32 * mib;
// A claim shrinks page by page, so each is a small part of it.
constexpr std::size_t fewest_pages_per_claim = 32;
// The most that one reservation needs for every stream to grow in place.
constexpr std::size_t addresses_per_limit = 8;
constexpr std::size_t addresses_per_device = 2;

std::vector<Page*> pointers_to(std::vector<Page>& pages) {
  std::vector<Page*> pointers;
  for (Page& page : pages) pointers.push_back(&page);
  return pointers;
}

bool is_coarse(const Page& page) noexcept {
  return page.range.size > usual_page_bytes && !page.claim;
}

}  // namespace

PageMapper::PageMapper(Context& context, std::size_t max_bytes, bool peer_access)
    : device_(context.device()),
      unit_(page_unit(page_properties(device_, false), CU_MEM_ALLOC_GRANULARITY_MINIMUM)),
      limit_(std::min(device_bytes_, max_bytes)),
      access_(access_for(device_, peer_access)),
      coarse_pages_left_(static_cast<int>(limit_ / limit_per_coarse_byte / coarse_page)),
      rdma_(context.traits().offers_rdma ? Rdma::untried : Rdma::off),
      addresses_(unit_,
                 std::min(addresses_per_limit * limit_, addresses_per_device * device_bytes_)) {}

Shortage PageMapper::grow(const Placement& place, std::size_t bytes, std::vector<Page>& pages) {
  if (bytes > device_bytes_) return Shortage::device;
  if (rdma_.load() != Rdma::untried) return lay_out(place, bytes, pages);
  return with_rdma_if_granted(true, [&](bool rdma) {
    if (!rdma) rdma_.store(Rdma::off);
    const Shortage shortage = lay_out(place, bytes, pages);
    if (rdma && shortage == Shortage::none) rdma_.store(Rdma::on);
    return shortage;
  });
}

// False if the device is full.
bool PageMapper::add_page(std::size_t size, std::vector<Page>& made) const {
  const CUmemAllocationProp properties = page_properties(device_, rdma_.load() != Rdma::off);
  made.push_back({{}, PhysicalPage::create(size, properties)});
  return made.back().memory.size() != 0;
}

Shortage PageMapper::lay_out(const Placement& place, std::size_t bytes, std::vector<Page>& pages) {
  std::size_t usual = std::max(
      unit_, round_down(std::min(usual_page_bytes, limit_ / fewest_pages_per_limit), unit_));
  if (place.claim) {
    const std::size_t part =
        (place.end + bytes - place.claim->range().address) / fewest_pages_per_claim;
    usual =
        place.is_one_step ? bytes : std::max(usual, std::min(round_down(part, unit_), coarse_page));
  }
  const bool may_be_coarse =
      !place.claim && (place.is_one_step || bytes >= smallest_coarse_request);
  int coarse_left = may_be_coarse ? coarse_pages_left_.load() : 0;
  std::vector<Page> row;
  for (std::size_t at = 0; at < bytes; at += row.back().memory.size()) {
    const bool coarse = (place.is_one_step || at >= fine_head) && coarse_left-- > 0;
    if (!add_page(std::min(coarse ? round_up(coarse_page, unit_) : usual, bytes - at), row))
      return Shortage::device;
  }

  const bool is_held = place.region != 0;
  const std::optional<heap::Range> range =
      is_held ? heap::Range{place.end, bytes, place.region} : addresses_.take(place.end, bytes);
  if (!range) return Shortage::addresses;
  bool is_clean = true;
  OnExit undo([&] {
    if (is_clean && !is_held) addresses_.give_back(*range);
  });
  if (!map_pages(pointers_to(row), range->address, access_, is_clean)) return Shortage::device;
  undo.cancel();
  for (std::uintptr_t address = range->address; Page & page : row) {
    page.range = {address, page.memory.size(), range->region};
    page.claim = place.claim;
    address = page.range.end();
    coarse_pages_left_ -= is_coarse(page);
  }
  pages = std::move(row);
  return Shortage::none;
}

void PageMapper::release(Page page) noexcept {
  unmap_former();
  coarse_pages_left_ += is_coarse(page);
  const bool is_unmapped = page.memory.size() == 0 || unmap(page.range);
  if (is_unmapped && !page.claim) addresses_.give_back(page.range);
}

bool PageMapper::add_alias(Page& page, std::uintptr_t address) {
  const std::lock_guard lock(aliases_mutex_);
  page.aliases.reserve(page.aliases.size() + 1);
  if (page.memory.size() != 0 && !map_again(std::array{&page}, address)) return false;
  page.aliases.push_back(address);
  return true;
}

void PageMapper::remove_alias(Page& page, std::uintptr_t address) noexcept {
  const std::lock_guard lock(aliases_mutex_);
  std::erase(page.aliases, address);
  if (page.memory.size() != 0) unmap({address, page.range.size});
}

void PageMapper::put_to_sleep(Page& page) noexcept {
  unmap_former();
  const std::lock_guard lock(aliases_mutex_);
  if (page.memory.size() == 0 || !unmap(page.range)) return;
  for (const std::uintptr_t alias : page.aliases) unmap({alias, page.range.size});
  page.memory = {};
}

bool PageMapper::wake(std::span<Page* const> pages) {
  std::vector<Page> made;
  for (const Page* const page : pages) {
    GPUBUF_ASSERT(page->memory.size() == 0);
    if (!add_page(page->range.size, made)) return false;
  }
  const std::lock_guard lock(aliases_mutex_);
  std::vector<heap::Range> mapped;
  OnExit undo([&] { std::ranges::for_each(mapped, unmap); });
  const auto map_at = [&](std::span<Page* const> row, std::uintptr_t at, std::size_t size) {
    mapped.reserve(mapped.size() + 1);
    return map_again(row, at) && (mapped.push_back({at, size}), true);
  };
  const std::uintptr_t start = pages.front()->range.address;
  if (!map_at(pointers_to(made), start, pages.back()->range.end() - start)) return false;
  for (std::size_t i = 0; i < pages.size(); ++i) {
    for (const std::uintptr_t alias : pages[i]->aliases) {
      if (!map_at(std::array{&made[i]}, alias, pages[i]->range.size)) return false;
    }
  }
  undo.cancel();
  for (std::size_t i = 0; i < made.size(); ++i) pages[i]->memory = std::move(made[i].memory);
  return true;
}

}  // namespace gpubuf::detail

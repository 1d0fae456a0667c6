// Pages that are mapped into reserved addresses, so that memory can grow in place and be moved.
#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

#include "base/bytes.hpp"
#include "cuda/errors.hpp"
#include "pages/address_space.hpp"
#include "pages/page_source.hpp"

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

std::size_t unit_of_device(int device) {
  const CUmemAllocationProp properties = page_properties(device, false);
  std::size_t unit = 0;
  check(driver().granularity(&unit, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
        "cuMemGetAllocationGranularity");
  return unit;
}

class MappedSource final : public PageSource, private PageMapper {
public:
  MappedSource(Context& context, const SourceOptions& options)
      : device_(context.device()),
        unit_(unit_of_device(device_)),
        device_bytes_(DeviceMemory::now().total),
        limit_(std::min(device_bytes_, options.max_bytes)),
        page_(std::max(
            unit_, round_down(std::min(usual_page_bytes, limit_ / fewest_pages_per_limit), unit_))),
        coarse_pages_left_(static_cast<int>(limit_ / limit_per_coarse_byte / coarse_page)),
        rdma_(context.traits().offers_rdma ? Rdma::untried : Rdma::off),
        addresses_(unit_,
                   std::min(addresses_per_limit * limit_, addresses_per_device * device_bytes_)) {
    access_ = access_for(device_, options.peer_access);
  }

  ~MappedSource() override {
    for (const auto& [key, entry] : former_.entries()) vacate(entry.item);
  }

  [[nodiscard]] std::size_t unit() const noexcept override { return unit_; }
  [[nodiscard]] std::size_t step(std::size_t) const noexcept override { return unit_; }

  [[nodiscard]] PageMapper* mapper() noexcept override { return this; }
  [[nodiscard]] bool can_extend(std::uintptr_t end, std::size_t bytes) override {
    return addresses_.can_extend(end, bytes);
  }

  Shortage grow(const Placement& place, std::size_t bytes, std::vector<Page>& pages) override {
    if (bytes > device_bytes_) return Shortage::device;
    if (rdma_.load() != Rdma::untried) return lay_out(place, bytes, pages);
    return with_rdma_if_granted(true, [&](bool rdma) {
      if (!rdma) rdma_.store(Rdma::off);
      const Shortage shortage = lay_out(place, bytes, pages);
      if (rdma && shortage == Shortage::none) rdma_.store(Rdma::on);
      return shortage;
    });
  }

  void release(Page page) noexcept override {
    unmap_former();
    if (page.range.size > usual_page_bytes && !page.claim) ++coarse_pages_left_;
    const bool is_unmapped = page.memory.size() == 0 || unmap(page.range);
    if (is_unmapped && !page.claim) addresses_.give_back(page.range);
  }

private:
  enum class Rdma { untried, on, off };

  [[nodiscard]] AddressSpace& addresses() noexcept override { return addresses_; }
  void unmap_after(const heap::Range& range, const FencePtr& fence) override {
    former_.add(range, {fence});
  }
  void unmap_former() noexcept override {
    former_.collect(every_stream, [this](const heap::Range& range) { vacate(range); });
  }
  void vacate(const heap::Range& range) noexcept {
    if (unmap(range)) addresses_.give_back(range);
  }
  [[nodiscard]] std::size_t most_bytes() const noexcept override { return limit_; }

  [[nodiscard]] bool unmap(const heap::Range& range) noexcept override {
    return retry_or_report(
        [&] { check(driver().unmap(range.address, range.size), "cuMemUnmap", range.size); });
  }

  [[nodiscard]] bool map_again(std::span<Page* const> pages, std::uintptr_t address) override {
    bool is_clean = true;
    return map(pages, address, is_clean);
  }

  [[nodiscard]] bool add_alias(Page& page, std::uintptr_t address) override {
    const std::lock_guard lock(aliases_mutex_);
    page.aliases.reserve(page.aliases.size() + 1);
    if (page.memory.size() != 0 && !map_again(std::array{&page}, address)) return false;
    page.aliases.push_back(address);
    return true;
  }

  void remove_alias(Page& page, std::uintptr_t address) noexcept override {
    const std::lock_guard lock(aliases_mutex_);
    std::erase(page.aliases, address);
    if (page.memory.size() != 0) static_cast<void>(unmap({address, page.range.size}));
  }

  void put_to_sleep(Page& page) noexcept override {
    unmap_former();
    const std::lock_guard lock(aliases_mutex_);
    if (page.memory.size() == 0 || !unmap(page.range)) return;
    for (const std::uintptr_t alias : page.aliases)
      static_cast<void>(unmap({alias, page.range.size}));
    page.memory = {};
  }

  [[nodiscard]] bool wake(std::span<Page* const> pages) override {
    std::vector<Page> made;
    for (const Page* const page : pages) {
      GPUBUF_ASSERT(page->memory.size() == 0);
      if (!add_page(page->range.size, made)) return false;
    }
    const std::lock_guard lock(aliases_mutex_);
    std::vector<heap::Range> mapped;
    const auto map_all = [&] {
      const auto map_at = [&](std::span<Page* const> row, std::uintptr_t at, std::size_t size) {
        mapped.reserve(mapped.size() + 1);
        return map_again(row, at) && (mapped.push_back({at, size}), true);
      };
      const std::vector<Page*> row = pointers_to(made);
      const std::uintptr_t start = pages.front()->range.address;
      bool fits = map_at(row, start, pages.back()->range.end() - start);
      for (std::size_t i = 0; i < pages.size(); ++i) {
        for (const std::uintptr_t alias : pages[i]->aliases)
          fits = fits && map_at({&row[i], 1}, alias, pages[i]->range.size);
      }
      return fits;
    };
    const auto roll_back = [&] {
      for (const heap::Range& range : mapped) static_cast<void>(unmap(range));
    };
    try {
      if (!map_all()) return roll_back(), false;
    } catch (...) {
      roll_back();
      throw;
    }
    for (std::size_t i = 0; i < made.size(); ++i) pages[i]->memory = std::move(made[i].memory);
    return true;
  }

  static std::vector<Page*> pointers_to(std::vector<Page>& pages) {
    std::vector<Page*> pointers;
    pointers.reserve(pages.size());
    for (Page& page : pages) pointers.push_back(&page);
    return pointers;
  }

  // These three return false if the device is full.

  [[nodiscard]] bool add_page(std::size_t size, std::vector<Page>& made) const {
    made.push_back(
        {{}, PhysicalPage::create(size, page_properties(device_, rdma_.load() != Rdma::off))});
    return made.back().memory.size() != 0;
  }

  [[nodiscard]] bool create(const Placement& place, std::size_t bytes,
                            std::vector<Page>& made) const {
    const std::size_t claimed = place.claim ? place.end + bytes - place.claim->range().address : 0;
    const bool may_be_coarse =
        !place.claim && (place.is_one_step || bytes >= smallest_coarse_request);
    int coarse_left = may_be_coarse ? coarse_pages_left_.load() : 0;
    const std::size_t usual = place.claim && place.is_one_step
                                  ? bytes
                                  : std::clamp(round_down(claimed / fewest_pages_per_claim, unit_),
                                               page_, std::max(page_, coarse_page));
    for (std::size_t at = 0; at < bytes; at += made.back().memory.size()) {
      const bool coarse = (place.is_one_step || at >= fine_head) && coarse_left-- > 0;
      if (!add_page(std::min(coarse ? round_up(coarse_page, unit_) : usual, bytes - at), made))
        return false;
    }
    return true;
  }

  // If it fails, it unmaps what it has mapped, or clears `is_clean`.
  [[nodiscard]] bool map(std::span<Page* const> pages, std::uintptr_t address, bool& is_clean) {
    std::size_t mapped = 0;
    const auto map_all = [&] {
      for (const Page* const page : pages) {
        const std::size_t size = page->memory.size();
        if (!check_allocation(driver().map(address + mapped, size, 0, page->memory.handle(), 0),
                              "cuMemMap", size))
          return false;
        mapped += size;
      }
      return check_allocation(driver().set_access(address, mapped, access_.data(), access_.size()),
                              "cuMemSetAccess", mapped);
    };
    const auto roll_back = [&] { is_clean = mapped == 0 || unmap({address, mapped}); };
    try {
      return map_all() || (roll_back(), false);
    } catch (...) {
      roll_back();
      throw;
    }
  }

  Shortage lay_out(const Placement& place, std::size_t bytes, std::vector<Page>& pages) {
    std::vector<Page> row;
    if (!create(place, bytes, row)) return Shortage::device;
    const std::vector<Page*> pointers = pointers_to(row);
    const bool is_held = place.region != 0;
    const std::optional<heap::Range> range =
        is_held ? heap::Range{place.end, bytes, place.region} : addresses_.take(place.end, bytes);
    if (!range) return Shortage::addresses;

    bool is_clean = true;
    const auto roll_back = [&] {
      if (is_clean && !is_held) addresses_.give_back(*range);
    };
    try {
      if (!map(pointers, range->address, is_clean)) return roll_back(), Shortage::device;
    } catch (...) {
      roll_back();
      throw;
    }
    std::uintptr_t address = range->address;
    for (Page& page : row) {
      page.range = {address, page.memory.size(), range->region};
      page.claim = place.claim;
      address = page.range.end();
      coarse_pages_left_ -= page.range.size > usual_page_bytes && !page.claim;
    }
    pages = std::move(row);
    return Shortage::none;
  }

  const int device_;
  const std::size_t unit_;
  const std::size_t device_bytes_;
  const std::size_t limit_;
  const std::size_t page_;
  std::vector<CUmemAccessDesc> access_;
  std::atomic<int> coarse_pages_left_;
  std::atomic<Rdma> rdma_;
  AddressSpace addresses_;
  // Guards the aliases of every page, and whether a page that may have some has memory.
  Mutex<LockRank::driver> aliases_mutex_;
  PendingList<heap::Range> former_;
};

}  // namespace

std::vector<CUmemAccessDesc> access_for(int device, bool peer_access) {
  std::vector<int> devices = peer_access ? peers_of(device) : std::vector<int>();
  devices.push_back(device);
  std::vector<CUmemAccessDesc> access(devices.size());
  std::ranges::transform(devices, access.begin(), [](int each) {
    return CUmemAccessDesc{{CU_MEM_LOCATION_TYPE_DEVICE, each}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  });
  return access;
}

std::unique_ptr<PageSource> make_mapped_source(Context& context, const SourceOptions& options) {
  return std::make_unique<MappedSource>(context, options);
}

}  // namespace gpubuf::detail

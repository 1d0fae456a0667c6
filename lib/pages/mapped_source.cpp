// Pages that are mapped into reserved address ranges, so that a stream's memory grows in place.
#include <algorithm>
#include <atomic>
#include <iterator>
#include <mutex>

#include "base/bytes.hpp"
#include "cuda/errors.hpp"
#include "lifetime/pool_block.hpp"
#include "pages/page_source.hpp"

namespace gpubuf::detail {
namespace {

// Mapping a page takes the same 45 us whatever its size, but one small live block keeps all of it
// from going back. So only large requests get coarse pages, and only for a share of the limit.
constexpr std::size_t usual_page = 8 * mib;
constexpr std::size_t coarse_page = 64 * mib;
constexpr std::size_t smallest_coarse_request = 8 * coarse_page;
constexpr std::size_t limit_per_coarse_byte = 16;
// Once a large block is freed, its low end is where the next small ones go.
constexpr std::size_t fine_head = 32 * mib;
// With addresses to spare every stream can grow in place, but a process has only about 128 TiB.
constexpr std::size_t addresses_per_limit = 8;
constexpr std::size_t addresses_per_device = 2;

class MappedSource final : public PageSource {
public:
  MappedSource(Context& context, const SourceOptions& options) : unmapped_(pool_blocks()) {
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.location = {CU_MEM_LOCATION_TYPE_DEVICE, context.device()};
    check(driver().granularity(&unit_, &properties_, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
          "cuMemGetAllocationGranularity");
    access_.push_back({properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
    for (const int peer : options.peer_access ? peers_of(context.device()) : std::vector<int>()) {
      access_.push_back({{CU_MEM_LOCATION_TYPE_DEVICE, peer}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
    }
    std::size_t free = 0;
    check(cudaMemGetInfo(&free, &device_bytes_), "cudaMemGetInfo");
    const std::size_t limit = std::min(device_bytes_, options.max_bytes);
    coarse_pages_left_ = static_cast<int>(limit / limit_per_coarse_byte / coarse_page);
    reservation_bytes_ = round_up(
        std::min(addresses_per_limit * limit, addresses_per_device * device_bytes_), unit_);
  }

  ~MappedSource() override {
    for (const heap::Range& range : reservations_) {
      retry_or_report(
          [&] { check(driver().address_free(range.address, range.size), "cuMemAddressFree"); });
    }
  }

  [[nodiscard]] std::size_t unit() const noexcept override { return unit_; }
  [[nodiscard]] std::size_t step(std::size_t held) const noexcept override {
    return round_up(std::clamp<std::size_t>(held / 64, 1, usual_page), unit_);
  }
  [[nodiscard]] bool can_extend(std::uintptr_t end, std::size_t bytes) override {
    const std::lock_guard lock(mutex_);
    return extension(end, bytes) != nullptr;
  }

  std::vector<Page> grow(std::uintptr_t end, std::size_t bytes) override {
    if (bytes > device_bytes_) return {};
    std::vector<Page> pages;
    pages.reserve(divide_up(bytes, usual_page));
    const heap::Range range = place(end, bytes);
    if (range.size == 0) return {};
    try {
      std::uintptr_t at = range.address;
      for (; at < range.end(); at = pages.back().end()) {
        const Page page{at, page_size(bytes, at - range.address), range.region};
        if (!map(page)) break;
        pages.push_back(page);
      }
      if (at == range.end() && check_allocation(driver().set_access(range.address, bytes,
                                                                    access_.data(), access_.size()),
                                                "cuMemSetAccess", bytes)) {
        return pages;
      }
    } catch (...) {
      roll_back(range, pages);
      throw;
    }
    roll_back(range, pages);
    return {};
  }

  void release(const Page& page) override {
    unmap(page);
    forget(page);
  }

private:
  [[nodiscard]] std::size_t page_size(std::size_t request, std::size_t offset) const noexcept {
    const bool coarse =
        request >= smallest_coarse_request && offset >= fine_head && coarse_pages_left_.load() > 0;
    return std::min(round_up(coarse ? coarse_page : usual_page, unit_), request - offset);
  }

  heap::Block* extension(std::uintptr_t end, std::size_t bytes) {
    const bool starts_reservation =
        std::ranges::find(reservations_, end, &heap::Range::address) != reservations_.end();
    return starts_reservation ? nullptr : unmapped_.free_block_over(end, bytes);
  }

  // At `end` if possible; else halfway into the largest gap, to leave the stream below room too.
  heap::Range place(std::uintptr_t end, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    if (heap::Block* const gap = extension(end, bytes)) return unmapped_.remove(*gap, end, bytes);
    if (unmapped_.largest_free() < bytes && !reserve(bytes)) return {};
    heap::Block& gap = *unmapped_.find(unmapped_.largest_free());
    const std::size_t skip = gap.size == reservation_bytes_ ? 0 : (gap.size - bytes) / 2;
    return unmapped_.remove(gap, gap.address + skip - skip % unit_, bytes);
  }

  bool reserve(std::size_t needed) {
    reservations_.reserve(reservations_.size() + 1);
    for (std::size_t bytes = std::max(reservation_bytes_, needed);;) {
      CUdeviceptr base = 0;
      if (check_allocation(driver().address_reserve(&base, bytes, unit_, 0, 0),
                           "cuMemAddressReserve", bytes)) {
        unmapped_.add(reservations_.emplace_back(heap::Range{base, bytes, base}));
        return true;
      }
      if (bytes == needed) return false;
      bytes = std::max(needed, round_up(bytes / 4, unit_));
    }
  }

  // The handle is let go at once, so that unmapping is all it takes to free the page.
  bool map(const Page& page) {
    CUmemGenericAllocationHandle memory = 0;
    if (!check_allocation(driver().memory_create(&memory, page.size, &properties_, 0),
                          "cuMemCreate", page.size)) {
      return false;
    }
    const CUresult mapped = driver().map(page.address, page.size, 0, memory, 0);
    retry_or_report([&] { check(driver().memory_release(memory), "cuMemRelease", page.size); });
    if (!check_allocation(mapped, "cuMemMap", page.size)) return false;
    if (page.size > usual_page) --coarse_pages_left_;
    return true;
  }

  void unmap(const Page& page) {
    check(driver().unmap(page.address, page.size), "cuMemUnmap", page.size);
    if (page.size > usual_page) ++coarse_pages_left_;
  }

  void forget(const heap::Range& range) noexcept {
    retry_or_report([&] {
      const std::lock_guard lock(mutex_);
      unmapped_.add(range);
    });
  }

  void roll_back(const heap::Range& range, const std::vector<Page>& pages) noexcept {
    bool clean = true;
    for (const Page& page : pages) clean &= retry_or_report([&] { unmap(page); });
    if (clean) forget(range);
  }

  CUmemAllocationProp properties_{};
  std::vector<CUmemAccessDesc> access_;
  std::size_t unit_ = 0;
  std::size_t device_bytes_ = 0;
  std::size_t reservation_bytes_ = 0;
  std::atomic<int> coarse_pages_left_{0};

  std::mutex mutex_;  // guards the rest
  std::vector<heap::Range> reservations_;
  heap::Heap unmapped_;
};

}  // namespace

bool has_virtual_memory(const Context& context) {
  return context.attribute(static_cast<cudaDeviceAttr>(
             CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)) != 0;
}

std::unique_ptr<PageSource> make_mapped_source(Context& context, const SourceOptions& options) {
  return std::make_unique<MappedSource>(context, options);
}

}  // namespace gpubuf::detail

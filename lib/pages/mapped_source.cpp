// Pages that are mapped into reserved addresses, so that memory can grow in place and be moved.
#include <algorithm>
#include <atomic>

#include "base/bytes.hpp"
#include "cuda/errors.hpp"
#include "pages/address_space.hpp"
#include "pages/page_source.hpp"

namespace gpubuf::detail {
namespace {

// Mapping a page takes the same 45 us whatever its size, but one small live block keeps all of it
// from going back. So only large requests get coarse pages, and only for a share of the limit.
constexpr std::size_t fewest_pages_per_limit = 256;
constexpr std::size_t coarse_page = 64 * mib;
constexpr std::size_t smallest_coarse_request = 8 * coarse_page;
constexpr std::size_t limit_per_coarse_byte = 16;
// Once a large block is freed, its low end is where the next small ones go.
constexpr std::size_t fine_head = 32 * mib;
// The most that one reservation needs for every stream to grow in place.
constexpr std::size_t addresses_per_limit = 8;
constexpr std::size_t addresses_per_device = 2;

CUmemAllocationProp properties_of(int device, bool rdma) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  properties.allocFlags.gpuDirectRDMACapable = rdma;
  return properties;
}

std::size_t unit_of_device(int device) {
  const CUmemAllocationProp properties = properties_of(device, false);
  std::size_t unit = 0;
  check(driver().granularity(&unit, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
        "cuMemGetAllocationGranularity");
  return unit;
}

class MappedSource final : public PageSource {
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
    std::vector<int> devices = options.peer_access ? peers_of(device_) : std::vector<int>();
    devices.push_back(device_);
    for (const int device : devices) {
      access_.push_back(
          {{CU_MEM_LOCATION_TYPE_DEVICE, device}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
    }
  }

  [[nodiscard]] std::size_t unit() const noexcept override { return unit_; }
  [[nodiscard]] std::size_t step(std::size_t held) const noexcept override {
    return round_up(std::clamp<std::size_t>(held / 64, 1, page_), unit_);
  }
  [[nodiscard]] bool can_move() const noexcept override { return true; }
  [[nodiscard]] bool can_extend(std::uintptr_t end, std::size_t bytes) override {
    return addresses_.can_extend(end, bytes);
  }

  Shortage grow(std::uintptr_t end, std::size_t bytes, std::vector<Page>& pages) override {
    if (bytes > device_bytes_) return Shortage::device;
    // A driver can offer RDMA and then refuse it. Twice, so that one mishap does not decide.
    for (int tries = 0; rdma_.load() == Rdma::untried && tries < 2; ++tries) {
      try {
        const Shortage shortage = lay_out(end, bytes, pages);
        if (shortage == Shortage::none) rdma_.store(Rdma::on);
        return shortage;
      } catch (const CudaError& error) {
        if (is_fatal(error.code())) throw;
        if (tries == 1) rdma_.store(Rdma::off);
      }
    }
    return lay_out(end, bytes, pages);
  }

  void release(Page page) noexcept override {
    if (page.range.size > usual_page_bytes) ++coarse_pages_left_;
    if (unmap(page.range)) addresses_.give_back(page.range);
  }

private:
  enum class Rdma { untried, on, off };

  static bool unmap(const heap::Range& range) noexcept {
    return retry_or_report(
        [&] { check(driver().unmap(range.address, range.size), "cuMemUnmap", range.size); });
  }

  // False if the device is full.
  [[nodiscard]] bool create(std::size_t bytes, std::vector<Page>& made) const {
    const CUmemAllocationProp properties = properties_of(device_, rdma_.load() != Rdma::off);
    int coarse_left = bytes >= smallest_coarse_request ? coarse_pages_left_.load() : 0;
    for (std::size_t at = 0; at < bytes; at += made.back().memory.size()) {
      const bool coarse = at >= fine_head && coarse_left-- > 0;
      const std::size_t size = std::min(coarse ? round_up(coarse_page, unit_) : page_, bytes - at);
      made.push_back({{}, PhysicalPage::create(size, properties)});
      if (made.back().memory.size() == 0) return false;
    }
    return true;
  }

  Shortage lay_out(std::uintptr_t end, std::size_t bytes, std::vector<Page>& pages) {
    std::vector<Page> row;
    row.reserve(divide_up(bytes, page_) + pages.size());
    if (!create(bytes, row)) return Shortage::device;
    for (const Page& page : pages) bytes += page.range.size;
    const std::optional<heap::Range> range = addresses_.take(end, bytes);
    if (!range) return Shortage::addresses;

    for (Page& page : pages) {
      row.push_back({{}, std::move(page.memory)});
      release(std::move(page));
    }
    pages.clear();
    std::uintptr_t mapped_to = range->address;
    const auto map_all = [&] {
      for (Page& page : row) {
        page.range = {mapped_to, page.memory.size(), range->region};
        if (!check_allocation(driver().map(mapped_to, page.range.size, 0, page.memory.handle(), 0),
                              "cuMemMap", page.range.size))
          return false;
        mapped_to = page.range.end();
      }
      return check_allocation(
          driver().set_access(range->address, bytes, access_.data(), access_.size()),
          "cuMemSetAccess", bytes);
    };
    const auto roll_back = [&] {
      if (mapped_to == range->address || unmap({range->address, mapped_to - range->address})) {
        addresses_.give_back(*range);
      }
    };
    try {
      if (!map_all()) return roll_back(), Shortage::device;
    } catch (...) {
      roll_back();
      throw;
    }
    for (const Page& page : row) coarse_pages_left_ -= page.range.size > usual_page_bytes;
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
};

}  // namespace

std::unique_ptr<PageSource> make_mapped_source(Context& context, const SourceOptions& options) {
  return std::make_unique<MappedSource>(context, options);
}

}  // namespace gpubuf::detail

#include "pages/address_space.hpp"

namespace gpubuf::detail {
namespace {

// Space cannot merge across reservations, so there should be few: this gives three from the first
// page to a full device. A process has about 128 TiB of addresses.
constexpr std::size_t addresses_per_byte = 64;
constexpr std::size_t fewest_addresses_per_byte = 4;

// On a device of 140 GiB, 400 shares hold all of it, the 3,000th 1 GiB, and the 30,000th 14 MiB.
constexpr double claimable_bytes = 96.0 * mib * mib;
constexpr double claimable_per_first_share = 128;

constinit std::atomic<std::size_t> claimed_bytes{0};

}  // namespace

std::uintptr_t reserve_addresses(std::size_t bytes, std::size_t unit) {
  CUdeviceptr base = 0;
  const CUresult result = driver().address_reserve(&base, bytes, unit, 0, 0);
  return check_allocation(result, "cuMemAddressReserve", bytes) ? base : 0;
}

void free_addresses(std::uintptr_t address, std::size_t bytes) noexcept {
  clean_up([&] { check(driver().address_free(address, bytes), "cuMemAddressFree", bytes); });
}

std::shared_ptr<const AddressClaim> AddressClaim::make(std::size_t bytes, std::size_t unit) {
  auto claim = std::make_shared<AddressClaim>();
  const std::uintptr_t base = reserve_addresses(bytes, unit);
  if (base == 0) return nullptr;
  claim->range_ = {base, bytes, base};
  claimed_bytes += bytes;
  return claim;
}

std::size_t AddressClaim::fair_share() noexcept {
  const double left = std::max(claimable_bytes - static_cast<double>(claimed_bytes.load()), 1.0);
  return 1 + static_cast<std::size_t>(left / claimable_bytes * left / claimable_per_first_share);
}

AddressClaim::~AddressClaim() {
  claimed_bytes -= range_.size;
  if (range_.size != 0) free_addresses(range_.address, range_.size);
}

std::optional<heap::Range> AddressSpace::take(std::uintptr_t end, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (heap::Block* const gap = extension(end, bytes)) return unused_.remove(*gap, end, bytes);
  const std::size_t in_use = reserved_ - unused_.size() + bytes;
  const bool fits = unused_.largest_free() >= bytes;
  const bool is_tight =
      reserved_ < std::min(fewest_addresses_per_byte * in_use, largest_reservation_);
  const std::size_t wanted = std::min(addresses_per_byte * in_use, largest_reservation_);
  if ((!fits || is_tight) && !reserve(std::max(wanted, bytes), bytes) && !fits) return std::nullopt;

  // Halfway into the largest gap, to leave the stream below room to grow too.
  heap::Block& gap = *unused_.find(unused_.largest_free());
  const std::size_t skip = reservations_.contains(gap.address) ? 0 : (gap.size - bytes) / 2;
  return unused_.remove(gap, gap.address + round_down(skip, unit_), bytes);
}

bool AddressSpace::reserve(std::size_t wanted, std::size_t needed) {
  std::uintptr_t base = 0;
  while ((base = reserve_addresses(wanted, unit_)) == 0) {
    if (wanted == needed) return false;
    wanted = std::max(needed, round_up(wanted / 4, unit_));
  }
  const auto undo = on_throw([&] { reservations_.erase(base), free_addresses(base, wanted); });
  reservations_.emplace(base, wanted);
  unused_.add({base, wanted, base});
  reserved_ += wanted;
  return true;
}

void AddressSpace::give_back(const heap::Range& range) noexcept {
  const std::lock_guard lock(mutex_);
  if (!retry_or_report([&] { unused_.add(range); })) return;
  const std::size_t bytes = reservations_.at(range.region);
  heap::Block* const whole = unused_.free_block_over(range.region, bytes);
  if (whole == nullptr || !retry_or_report([&] { unused_.remove(*whole); })) return;
  reservations_.erase(range.region);
  reserved_ -= bytes;
  free_addresses(range.region, bytes);
}

}  // namespace gpubuf::detail

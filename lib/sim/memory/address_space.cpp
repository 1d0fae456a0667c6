#include "sim/memory/address_space.hpp"

#include <map>

namespace gpubuf::sim::detail {
namespace {

// Linux hands out no address from 2^48 up unless a program asks for one.
constexpr std::uintptr_t space_begin = std::uintptr_t{1} << 48;
constexpr std::size_t window_bytes = std::size_t{1} << 47;

// Keeps neighbours apart, so that an overrun reaches no other allocation.
constexpr std::size_t gap_bytes = 256;

struct AddressSpace {
  std::map<std::uintptr_t, const AddressRange*> ranges;
  // Reservations are huge and would soon wrap the space around, so they have their own window.
  std::uintptr_t next_allocation = space_begin;
  std::uintptr_t next_reservation = space_begin + window_bytes;
};

std::uintptr_t find_room(bool reservation, std::size_t bytes, std::size_t alignment) {
  require(bytes < window_bytes && alignment < window_bytes, cudaErrorMemoryAllocation);
  auto& space = immortal<AddressSpace>();
  auto& next = reservation ? space.next_reservation : space.next_allocation;
  const std::uintptr_t window = space_begin + (reservation ? window_bytes : 0);
  for (bool wrapped = false;;) {
    const std::uintptr_t begin = round_up(next, alignment);
    next = begin + bytes + gap_bytes;
    if (next > window + window_bytes) {
      next = window;
      require(!wrapped, cudaErrorMemoryAllocation);
      wrapped = true;
      continue;
    }
    const auto above = space.ranges.lower_bound(next);
    if (above == space.ranges.begin()) return begin;
    const AddressRange& below = *std::prev(above)->second;
    if (below.begin + below.size + gap_bytes <= begin) return begin;
    next = below.begin + below.size + gap_bytes;
  }
}

}  // namespace

bool is_device_address(std::uintptr_t address) {
  return address >= space_begin && address - space_begin < 2 * window_bytes;
}

AddressRange::AddressRange(Purpose for_purpose, int on_device, std::size_t bytes,
                           std::size_t alignment)
    : purpose(for_purpose),
      device(on_device),
      size(bytes),
      begin(find_room(for_purpose == Purpose::reservation, bytes, alignment)) {
  immortal<AddressSpace>().ranges.emplace(begin, this);
}

AddressRange::~AddressRange() { immortal<AddressSpace>().ranges.erase(begin); }

void reuse_addresses() { immortal<AddressSpace>().next_allocation = space_begin; }

const AddressRange* range_at(std::uintptr_t address) {
  const auto& ranges = immortal<AddressSpace>().ranges;
  const auto above = ranges.upper_bound(address);
  if (above == ranges.begin()) return nullptr;
  const AddressRange* range = std::prev(above)->second;
  return address - range->begin < range->size ? range : nullptr;
}

const AddressRange* graph_range_at(std::uintptr_t address) {
  const AddressRange* range = range_at(address);
  return range && range->purpose == AddressRange::Purpose::graph_allocation ? range : nullptr;
}

}  // namespace gpubuf::sim::detail

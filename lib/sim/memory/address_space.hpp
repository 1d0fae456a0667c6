// Device addresses. They lie above anything that the host can map, so dereferencing one crashes as
// it does with a GPU, and reserving any amount is free.
#pragma once

#include "sim/call.hpp"

namespace gpubuf::sim::detail {

constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

inline constexpr std::size_t page_bytes = std::size_t{2} << 20;

bool is_device_address(std::uintptr_t address);

// Keeps a range of addresses taken. Addresses are not reused until the space wraps around or a
// device is reset, so a stale pointer does not land in someone else's allocation.
struct AddressRange {
  enum class Purpose { allocation, graph_allocation, reservation };

  AddressRange(Purpose for_purpose, int on_device, std::size_t bytes, std::size_t alignment = 512);
  ~AddressRange();
  AddressRange(const AddressRange&) = delete;
  AddressRange& operator=(const AddressRange&) = delete;

  Purpose purpose;
  int device;
  std::size_t size;
  std::uintptr_t begin = 0;
};

// Starts again from the lowest free address, as the driver does after a reset.
void reuse_addresses();

const AddressRange* range_at(std::uintptr_t address);

// A graph's allocation has its address before any launch gives it memory.
const AddressRange* graph_range_at(std::uintptr_t address);

}  // namespace gpubuf::sim::detail

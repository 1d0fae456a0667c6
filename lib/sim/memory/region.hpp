// The memory that CUDA knows of: allocations, mappings and registrations.
#pragma once

#include "sim/device.hpp"
#include "sim/memory/address_space.hpp"
#include "sim/memory/storage.hpp"

namespace gpubuf::sim::detail {

struct Pool;

// Holds bytes against a device's limit.
struct Charge {
  Charge(int on_device, std::size_t of_bytes) : device(on_device), bytes(of_bytes) {
    charge(device, bytes);
  }
  ~Charge() { refund(device, bytes); }
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;

  int device;
  std::size_t bytes;
};

// A region is retired when the call that frees it is made, and released when that takes effect.
// Queued work keeps the record alive past both.
struct Region {
  enum class Kind { plain, pool, graph, mapped, managed, pinned, registered };  // plain: cudaMalloc

  Kind kind = Kind::plain;
  int device = 0;
  std::uintptr_t begin = 0;
  std::size_t size = 0;
  std::shared_ptr<Storage> storage{};  // none for registered memory
  std::shared_ptr<const AddressRange> range{};
  std::shared_ptr<const Charge> charge{};
  std::shared_ptr<Pool> pool{};
  DeviceSet readers = 0;  // these two are for mapped memory
  DeviceSet writers = 0;
  bool rdma = false;  // so are these two
  bool exportable = false;
  int prefetched_to = cudaInvalidDeviceId;  // for managed memory
  std::uint64_t id = 0;
  Stamp allocated{};
  std::vector<Use> uses{};
  bool retired = false;
  bool released = false;

  std::uintptr_t end() const { return begin + size; }
  bool is_host_memory() const { return kind == Kind::pinned || kind == Kind::registered; }
  bool host_can_read() const { return is_host_memory() || kind == Kind::managed; }
};

using RegionPtr = std::shared_ptr<Region>;

RegionPtr add_region(Region region);
RegionPtr region_at(std::uintptr_t address);
std::vector<RegionPtr> regions_in(std::uintptr_t address, std::size_t bytes);
bool was_freed_recently(std::uintptr_t address);

// Like region_at, but also describes a graph's allocation that no launch has given memory yet.
RegionPtr identify(std::uintptr_t address);

// The region that starts at `address`; anything else is a violation.
RegionPtr region_to_free(std::uintptr_t address);

// Reports each use that does not come before `at`.
void retire(Region& region, const Marker& at);
void release(Region& region);

// Frees now, with no wait.
void destroy(Region& region);

// Frees after all that is queued on the region's device.
void synchronize_and_destroy(const RegionPtr& region);

void destroy_context_memory(int device);

}  // namespace gpubuf::sim::detail

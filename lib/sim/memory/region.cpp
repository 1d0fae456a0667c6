#include "sim/memory/region.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "sim/memory/pool.hpp"
#include "sim/stream.hpp"

namespace gpubuf::sim::detail {
namespace {

struct Grave {
  std::uintptr_t begin = 0;
  std::size_t size = 0;
};

struct Regions {
  std::map<std::uintptr_t, RegionPtr> live;
  std::uint64_t ids = 0;
  // Only for telling a use after free from a wild pointer: both are violations.
  std::array<Grave, 1024> graves;
  std::size_t burials = 0;
};

Regions& regions() { return immortal<Regions>(); }

void check_order(const Region& region, const Marker& at) {
  const auto complain = [&](const std::string& other) {
    report(ViolationKind::unordered_access,
           "giving up " + describe(region.begin, region.size) + " is not ordered after " + other);
  };
  if (!at.is_after(region.allocated)) return complain("their allocation");
  for (const Use& use : region.uses) {
    if (!at.is_after(use.stamp)) return complain(std::string("their use by ") + use.name);
  }
}

}  // namespace

RegionPtr add_region(Region region) {
  region.id = ++regions().ids;
  auto added = std::make_shared<Region>(std::move(region));
  regions().live.emplace(added->begin, added);
  if (added->is_host_memory()) device_at(added->device).usage.pinned_bytes += added->size;
  return added;
}

RegionPtr region_at(std::uintptr_t address) {
  const auto& live = regions().live;
  const auto above = live.upper_bound(address);
  if (above == live.begin()) return nullptr;
  const RegionPtr& region = std::prev(above)->second;
  return address < region->end() ? region : nullptr;
}

std::vector<RegionPtr> regions_in(std::uintptr_t address, std::size_t bytes) {
  const auto& live = regions().live;
  auto entry = live.upper_bound(address);
  std::vector<RegionPtr> found;
  if (auto first = region_at(address)) found.push_back(std::move(first));
  for (; entry != live.end() && entry->first - address < bytes; ++entry) {
    found.push_back(entry->second);
  }
  return found;
}

bool was_freed_recently(std::uintptr_t address) {
  return std::ranges::any_of(regions().graves,
                             [&](Grave grave) { return address - grave.begin < grave.size; });
}

RegionPtr identify(std::uintptr_t address) {
  if (auto region = region_at(address)) return region;
  const AddressRange* const range = graph_range_at(address);
  if (range == nullptr) return nullptr;
  return std::make_shared<Region>(Region{.kind = Region::Kind::graph,
                                         .device = range->device,
                                         .begin = range->begin,
                                         .size = range->size});
}

RegionPtr region_to_free(std::uintptr_t address) {
  auto region = region_at(address);
  if (region && region->begin == address) return region;
  const bool twice = !region && was_freed_recently(address);
  refuse(ViolationKind::invalid_free,
         hex(address) + (twice ? " was already freed" : " is not the start of an allocation"));
}

void retire(Region& region, const Marker& at) {
  check_order(region, at);
  auto& state = regions();
  region.retired = true;
  region.charge.reset();
  if (region.pool) std::exchange(region.pool, nullptr)->give_back(region.size);
  if (region.is_host_memory()) device_at(region.device).usage.pinned_bytes -= region.size;
  state.graves[state.burials++ % state.graves.size()] = {region.begin, region.size};
  state.live.erase(region.begin);
}

void release(Region& region) {
  region.released = true;
  region.storage.reset();
}

void destroy(Region& region) {
  retire(region, Marker{});
  release(region);
}

void synchronize_and_destroy(const RegionPtr& region) {
  {
    const DriverLock lock(region->device);
    synchronize_device(region->device);
  }
  if (region->retired) {
    refuse(ViolationKind::invalid_free, hex(region->begin) + " was freed by another thread too");
  }
  destroy(*region);
}

void destroy_context_memory(int device) {
  using enum Region::Kind;
  for (const auto& region : regions_in(0, SIZE_MAX)) {
    const auto kind = region->kind;
    if (region->device == device && kind != pool && kind != graph && kind != mapped) {
      destroy(*region);
    }
  }
}

}  // namespace gpubuf::sim::detail

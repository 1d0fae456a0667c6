#include "sim/work.hpp"

#include <algorithm>
#include <cstring>

#include "sim/capture.hpp"
#include "sim/memory/pool.hpp"

namespace gpubuf::sim::detail {
namespace {

std::string describe_access(const Work& work, const Extent& extent) {
  const std::string_view name = work.name;
  return (name == this_thread().call ? "" : std::string(name) + " ") +
         (extent.write ? "writes " : "reads ") + describe(extent.address, extent.length());
}

bool can_reach(const Region& region, int device, Engine engine, bool write) {
  using enum Region::Kind;
  const DeviceSet granted = write ? region.writers : region.readers;
  if (region.kind == mapped) {
    return (granted & only(engine == Engine::peer_copy ? region.device : device)) != 0;
  }
  if (engine == Engine::kernel && region.kind == registered)
    return !device_at(device).features.wsl2;
  if (engine != Engine::kernel || region.host_can_read()) return true;
  if (region.kind == pool) return (region.pool->access & only(device)) != 0;
  if (region.kind == graph) return (granted & only(device)) != 0;
  return region.device == device || (device_at(device).peers & only(region.device)) != 0;
}

Span resolve(const Work& work, const Extent& extent, int device) {
  const std::size_t length = extent.length();
  if (extent.pageable) return {extent, {}};
  Span span{extent, regions_in(extent.address, length)};
  std::uintptr_t reached = extent.address;
  for (const auto& region : span.regions) {
    const bool continues = region == span.regions.front() || region->kind == Region::Kind::mapped;
    if (region->begin > reached || !continues) break;
    reached = region->end();
  }
  if (reached < extent.address + length) {
    // CUDA diagnoses a copy that runs out of a registration.
    require(work.engine == Engine::kernel || reached == extent.address ||
            span.regions.front()->kind != Region::Kind::registered);
    if (!region_at(reached) && was_freed_recently(reached)) {
      refuse(ViolationKind::use_after_free,
             describe_access(work, extent) + ", but " + hex(reached) + " was freed or unmapped");
    }
    refuse(ViolationKind::out_of_bounds,
           describe_access(work, extent) + ", of which only the first " +
               std::to_string(reached - extent.address) + " are in one allocation or mapped");
  }
  for (const auto& region : span.regions) {
    if (can_reach(*region, device, work.engine, extent.write)) continue;
    refuse(region->device == device ? ViolationKind::out_of_bounds : ViolationKind::wrong_device,
           describe_access(work, extent) + " on device " + std::to_string(region->device) +
               ", to which device " + std::to_string(device) + " has no such access");
  }
  return span;
}

std::optional<Use> find_race(Region& region, const Extent& extent, const Marker& at,
                             const char* name) {
  std::optional<Use> rival;
  for (std::size_t row = 0; row < extent.rows; ++row) {
    const std::uintptr_t start = extent.address + row * extent.pitch;
    const auto first = std::max(start, region.begin);
    const auto last = std::min(start + extent.width, region.end());
    if (first >= last) continue;
    const auto found =
        region.storage->history.note(first - region.begin, last - first, extent.write, at, name);
    if (found) rival = found;
  }
  return rival;
}

void note_access(const Work& work, const Span& span, const Marker& at) {
  std::optional<Use> rival;
  for (const auto& region : span.regions) {
    if (!at.is_after(region->allocated)) {
      report(ViolationKind::unordered_access,
             describe_access(work, span.extent) + ", and is not ordered after their allocation");
    }
    note_use(region->uses, {at.last, work.name});
    if (!process().race_detection || region->is_host_memory()) continue;
    if (const auto found = find_race(*region, span.extent, at, work.name)) rival = found;
  }
  if (rival) {
    report(ViolationKind::data_race, describe_access(work, span.extent) +
                                         ", and is not ordered after their use by " + rival->name);
  }
}

void issue(const std::shared_ptr<const Work>& work, Stream& stream) {
  const auto spans = std::make_shared<std::vector<Span>>();
  spans->reserve(work->extents.size());
  for (const Extent& extent : work->extents) {
    spans->push_back(resolve(*work, extent, stream.device));
  }
  const auto told = work->host_polls ? std::make_shared<Marker>() : nullptr;
  Operation operation{.host_polls = work->host_polls};
  operation.device_work = [work, spans, told] {
    if (work->run) work->run(*spans);
    if (told) learn(*told);
  };
  if (work->gate) operation.gate = [work, spans] { return work->gate(*spans); };
  append(stream, std::move(operation));
  if (told) *told = stream.head;
  for (const Span& span : *spans) note_access(*work, span, stream.head);
}

}  // namespace

std::size_t Extent::length() const {
  require(rows == 1 || pitch <= (SIZE_MAX - width) / (rows - 1));
  const std::size_t bytes = (rows - 1) * pitch + width;
  require(bytes <= UINTPTR_MAX - address);
  return bytes;
}

void Span::for_each_part(std::size_t offset, std::size_t bytes,
                         const std::function<void(std::byte*, std::size_t)>& visit) const {
  std::uintptr_t address = extent.address + offset;
  if (regions.empty()) return visit(to_pointer(address), bytes);
  auto entry = std::ranges::upper_bound(regions, address, {}, &Region::end);
  for (; bytes > 0; ++entry) {
    Region& region = **entry;
    const std::size_t part = std::min(bytes, region.end() - address);
    if (region.released) {
      visit(nullptr, part);
    } else if (region.host_can_read()) {
      visit(to_pointer(address), part);
    } else {
      visit(region.storage->touch(address - region.begin, part), part);
    }
    address += part;
    bytes -= part;
  }
}

void Span::read(std::size_t offset, std::byte* destination, std::size_t bytes) const {
  for_each_part(offset, bytes, [&](const std::byte* part, std::size_t size) {
    part ? std::memmove(destination, part, size) : std::memset(destination, freed_byte, size);
    destination += size;
  });
}

void Span::write(std::size_t offset, const std::byte* source, std::size_t bytes) const {
  for_each_part(offset, bytes, [&](std::byte* part, std::size_t size) {
    if (part) std::memmove(part, source, size);
    source += size;
  });
}

bool Span::is_intact() const { return std::ranges::none_of(regions, &Region::released); }

bool is_pageable(std::uintptr_t address) {
  return !is_device_address(address) && !region_at(address);
}

void check_bounds(const Work& work, const Stream& stream) {
  for (const Extent& extent : work.extents) {
    // A graph's own memory can be checked only when it is launched.
    if (stream.captured.capture && graph_range_at(extent.address)) continue;
    resolve(work, extent, stream.device);
  }
}

void submit(Stream& stream, Work work) {
  if (is_capturing(stream)) check_bounds(work, stream);
  dispatch(stream, [shared = std::make_shared<const Work>(std::move(work))](Stream& lane) {
    issue(shared, lane);
  });
}

}  // namespace gpubuf::sim::detail

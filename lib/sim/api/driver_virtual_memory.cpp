// The driver's virtual-memory functions. None needs a context, waits, or spoils a capture.
#include <algorithm>
#include <bit>
#include <map>

#include "sim/api/driver.hpp"
#include "sim/handles.hpp"
#include "sim/memory/physical_memory.hpp"

namespace gpubuf::sim::detail {
namespace {

auto& physical_memory() { return immortal<HandleTable<Physical*, Physical>>(); }

auto& reservations() { return immortal<std::map<CUdeviceptr, std::shared_ptr<AddressRange>>>(); }

Physical* as_key(CUmemGenericAllocationHandle handle) {
  return reinterpret_cast<Physical*>(handle);
}

CUmemGenericAllocationHandle add_handle(Physical physical) {
  return address_of(physical_memory().add(std::make_shared<Physical>(std::move(physical))));
}

void require_whole_pages(CUdeviceptr address, std::size_t bytes) {
  require(bytes != 0 && bytes % page_bytes == 0 && address % page_bytes == 0);
}

int device_for(const CUmemAllocationProp* properties) {
  require(properties != nullptr && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
  require(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE, cudaErrorNotSupported);
  const int device = checked_device(properties->location.id);
  require(device_at(device).features.virtual_memory, cudaErrorNotSupported);
  return device;
}

// The mappings that make up the range exactly.
std::vector<RegionPtr> whole_mappings(CUdeviceptr address, std::size_t bytes) {
  require_whole_pages(address, bytes);
  auto mappings = regions_in(address, bytes);
  std::uintptr_t reached = address;
  for (const auto& mapping : mappings) {
    require(mapping->kind == Region::Kind::mapped && mapping->begin == reached);
    reached = mapping->end();
  }
  require(reached - address == bytes);
  return mappings;
}

CUresult get_granularity(std::size_t* granularity, const CUmemAllocationProp* properties,
                         CUmemAllocationGranularity_flags) {
  return driver_call("cuMemGetAllocationGranularity", [&] {
    device_for(properties);
    output(granularity) = page_bytes;
  });
}

CUresult address_reserve(CUdeviceptr* address, std::size_t bytes, std::size_t alignment,
                         CUdeviceptr /*hint*/, unsigned long long flags) {
  return driver_call("cuMemAddressReserve", [&] {
    require(address != nullptr && flags == 0 && (alignment == 0 || std::has_single_bit(alignment)));
    require_whole_pages(0, bytes);
    const auto range =
        std::make_shared<AddressRange>(AddressRange::Purpose::reservation, current_device(), bytes,
                                       std::max(alignment, page_bytes));
    reservations().emplace(range->begin, range);
    device_at(range->device).usage.reserved_address_bytes += bytes;
    *address = range->begin;
  });
}

CUresult address_free(CUdeviceptr address, std::size_t bytes) {
  return driver_call("cuMemAddressFree", [&] {
    const auto entry = reservations().find(address);
    if (entry == reservations().end()) {
      refuse(ViolationKind::invalid_free, hex(address) + " is not the start of a reservation");
    }
    require(entry->second->size == bytes && regions_in(address, bytes).empty());
    device_at(entry->second->device).usage.reserved_address_bytes -= bytes;
    reservations().erase(entry);
  });
}

CUresult create(CUmemGenericAllocationHandle* handle, std::size_t bytes,
                const CUmemAllocationProp* properties, unsigned long long flags) {
  return driver_call("cuMemCreate", [&] {
    const int device = device_for(properties);
    require(handle != nullptr && flags == 0);
    require_whole_pages(0, bytes);
    require_healthy(device);
    const bool rdma = properties->allocFlags.gpuDirectRDMACapable != 0;
    require(!rdma || device_at(device).features.rdma, cudaErrorInvalidDevice);
    const bool exportable = properties->requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE;
    require(!exportable ||
                (properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
                 device_at(device).features.shareable_memory),
            cudaErrorNotSupported);
    *handle = add_handle({std::make_shared<Charge>(device, bytes), std::make_shared<Storage>(bytes),
                          rdma, exportable});
  });
}

CUresult release_handle(CUmemGenericAllocationHandle handle) {
  return driver_call("cuMemRelease", [&] {
    physical_memory().find(as_key(handle), "memory handle");
    physical_memory().live.erase(as_key(handle));
  });
}

CUresult retain_handle(CUmemGenericAllocationHandle* handle, void* address) {
  return driver_call("cuMemRetainAllocationHandle", [&] {
    const auto region = region_at(address_of(address));
    require(handle != nullptr && region && region->kind == Region::Kind::mapped);
    *handle = add_handle({region->charge, region->storage, region->rdma, region->exportable});
  });
}

CUresult export_handle(void* file, CUmemGenericAllocationHandle handle,
                       CUmemAllocationHandleType type, unsigned long long flags) {
  return driver_call("cuMemExportToShareableHandle", [&] {
    require(file != nullptr && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && flags == 0);
    *static_cast<int*>(file) =
        export_to_file(*physical_memory().find(as_key(handle), "memory handle"));
  });
}

CUresult import_handle(CUmemGenericAllocationHandle* handle, void* file,
                       CUmemAllocationHandleType type) {
  return driver_call("cuMemImportFromShareableHandle", [&] {
    require(handle != nullptr && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    *handle = add_handle(import_from_file(static_cast<int>(address_of(file))));
  });
}

CUresult map(CUdeviceptr address, std::size_t bytes, std::size_t offset,
             CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return driver_call("cuMemMap", [&] {
    const auto physical = physical_memory().find(as_key(handle), "memory handle");
    require(flags == 0);
    require_whole_pages(address, bytes);
    require(offset == 0 && bytes == physical->charge->bytes, cudaErrorNotSupported);
    const AddressRange* const range = range_at(address);
    const auto entry = reservations().find(range ? range->begin : 0);
    require(entry != reservations().end() && bytes <= range->begin + range->size - address);
    require(regions_in(address, bytes).empty());
    add_region({.kind = Region::Kind::mapped,
                .device = physical->charge->device,
                .begin = address,
                .size = bytes,
                .storage = physical->storage,
                .range = entry->second,
                .charge = physical->charge,
                .rdma = physical->rdma,
                .exportable = physical->exportable});
  });
}

CUresult unmap(CUdeviceptr address, std::size_t bytes) {
  return driver_call("cuMemUnmap", [&] {
    for (const auto& mapping : whole_mappings(address, bytes)) destroy(*mapping);
  });
}

CUresult set_access(CUdeviceptr address, std::size_t bytes, const CUmemAccessDesc* list,
                    std::size_t count) {
  return driver_call("cuMemSetAccess", [&] {
    require(list != nullptr && count > 0);
    const auto mappings = whole_mappings(address, bytes);
    for (const CUmemAccessDesc& entry : std::span(list, count)) {
      require(entry.location.type == CU_MEM_LOCATION_TYPE_DEVICE);
      const int device = checked_device(entry.location.id);
      for (const auto& mapping : mappings) {
        require(!mapping->rdma || !device_at(mapping->device).features.wsl2, cudaErrorUnknown);
        require(device == mapping->device || can_access_peer(device, mapping->device),
                cudaErrorInvalidDevice);
      }
    }
    for (const CUmemAccessDesc& entry : std::span(list, count)) {
      const DeviceSet device = only(entry.location.id);
      const auto grant = [&](DeviceSet& set, bool granted) {
        set = granted ? set | device : set & ~device;
      };
      for (const auto& mapping : mappings) {
        grant(mapping->readers, entry.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE);
        grant(mapping->writers, entry.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
      }
    }
  });
}

}  // namespace

std::vector<EntryPoint> virtual_memory_entry_points() {
  return {SIM_ENTRY_POINT(cuMemGetAllocationGranularity, get_granularity),
          SIM_ENTRY_POINT(cuMemAddressReserve, address_reserve),
          SIM_ENTRY_POINT(cuMemAddressFree, address_free),
          SIM_ENTRY_POINT(cuMemCreate, create),
          SIM_ENTRY_POINT(cuMemRelease, release_handle),
          SIM_ENTRY_POINT(cuMemRetainAllocationHandle, retain_handle),
          SIM_ENTRY_POINT(cuMemExportToShareableHandle, export_handle),
          SIM_ENTRY_POINT(cuMemImportFromShareableHandle, import_handle),
          SIM_ENTRY_POINT(cuMemMap, map),
          SIM_ENTRY_POINT(cuMemUnmap, unmap),
          SIM_ENTRY_POINT(cuMemSetAccess, set_access)};
}

}  // namespace gpubuf::sim::detail

// The runtime's calls that allocate, free, register and identify memory.
#include <unistd.h>

#include "sim/capture.hpp"
#include "sim/memory/pool.hpp"

using namespace gpubuf::sim::detail;

namespace {

using Kind = Region::Kind;

constexpr std::size_t pitch_alignment = 512;

std::size_t physical_memory_bytes() {
  static const auto bytes = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) *
                            static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return bytes;
}

void allocate(void** pointer, Kind kind, std::size_t bytes) {
  auto& result = output(pointer);
  forbid_unsafe_call();
  result = nullptr;
  if (bytes == 0) return;
  Region region{.kind = kind, .device = current_device(), .size = bytes};
  if (kind == Kind::pinned) {
    require(bytes <= physical_memory_bytes(), cudaErrorMemoryAllocation);
  } else {
    region.charge = std::make_shared<Charge>(region.device, bytes);
  }
  region.storage = std::make_shared<Storage>(bytes);
  if (kind == Kind::plain) {
    region.range =
        std::make_shared<AddressRange>(AddressRange::Purpose::allocation, region.device, bytes);
  }
  region.begin = region.range ? region.range->begin : address_of(region.storage->expose());
  // Only host memory that was freed while still registered can be in the way.
  if (!regions_in(region.begin, bytes).empty()) {
    refuse(gpubuf::sim::ViolationKind::invalid_free,
           "host memory near " + hex(region.begin) + " was freed without cudaHostUnregister");
  }
  result = to_pointer(add_region(std::move(region))->begin);
}

}  // namespace

SIM_EXPORT cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  return call("cudaMalloc", [&] { allocate(pointer, Kind::plain, bytes); });
}

SIM_EXPORT cudaError_t cudaMallocPitch(void** pointer, std::size_t* pitch, std::size_t width,
                                       std::size_t height) {
  return call("cudaMallocPitch", [&] {
    require(pitch != nullptr && width <= INT32_MAX);
    const std::size_t row = round_up(width, pitch_alignment);
    require(row == 0 || height <= SIZE_MAX / row, cudaErrorMemoryAllocation);
    allocate(pointer, Kind::plain, row * height);
    *pitch = row;
  });
}

SIM_EXPORT cudaError_t cudaMallocManaged(void** pointer, std::size_t bytes, unsigned flags) {
  return call("cudaMallocManaged", [&] {
    require(flags == cudaMemAttachGlobal || flags == cudaMemAttachHost);
    allocate(pointer, Kind::managed, bytes);
  });
}

SIM_EXPORT cudaError_t cudaFree(void* pointer) {
  return call("cudaFree", [&] {
    forbid_unsafe_call();
    if (pointer == nullptr) return;
    const auto region = region_to_free(address_of(pointer));
    require(!region->is_host_memory() && region->kind != Kind::mapped);
    if (region->kind == Kind::pool || region->kind == Kind::graph) return destroy(*region);
    synchronize_and_destroy(region);
  });
}

SIM_EXPORT cudaError_t cudaMallocHost(void** pointer, std::size_t bytes) {
  return call("cudaMallocHost", [&] { allocate(pointer, Kind::pinned, bytes); });
}

SIM_EXPORT cudaError_t cudaHostAlloc(void** pointer, std::size_t bytes, unsigned flags) {
  return call("cudaHostAlloc", [&] {
    constexpr unsigned known =
        cudaHostAllocPortable | cudaHostAllocMapped | cudaHostAllocWriteCombined;
    require((flags & ~known) == 0);
    allocate(pointer, Kind::pinned, bytes);
  });
}

SIM_EXPORT cudaError_t cudaFreeHost(void* pointer) {
  return call("cudaFreeHost", [&] {
    forbid_unsafe_call();
    if (pointer == nullptr) return;
    const auto region = region_to_free(address_of(pointer));
    require(region->kind == Kind::pinned);
    synchronize_and_destroy(region);
  });
}

SIM_EXPORT cudaError_t cudaHostRegister(void* pointer, std::size_t bytes, unsigned flags) {
  return call("cudaHostRegister", [&] {
    const std::uintptr_t address = address_of(pointer);
    const int device = current_device();
    forbid_unsafe_call();
    require(device_at(device).features.host_register, cudaErrorNotSupported);
    require(address != 0 && bytes != 0 && bytes <= UINTPTR_MAX - address);
    require(!is_device_address(address));
    require((flags & ~unsigned{cudaHostRegisterPortable | cudaHostRegisterMapped}) == 0,
            cudaErrorNotSupported);
    require(regions_in(address, bytes).empty(), cudaErrorHostMemoryAlreadyRegistered);
    add_region({.kind = Kind::registered, .device = device, .begin = address, .size = bytes});
  });
}

SIM_EXPORT cudaError_t cudaHostUnregister(void* pointer) {
  return call("cudaHostUnregister", [&] {
    forbid_unsafe_call();
    const auto region = region_at(address_of(pointer));
    require(region && region->kind == Kind::registered && region->begin == address_of(pointer),
            cudaErrorHostMemoryNotRegistered);
    if (device_at(region->device).features.host_page_tables) return destroy(*region);
    synchronize_and_destroy(region);
  });
}

SIM_EXPORT cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned flags) {
  return call("cudaHostGetDevicePointer", [&] {
    const auto region = region_at(address_of(on_host));
    require(flags == 0 && region && region->host_can_read());
    output(on_device) = on_host;
  });
}

SIM_EXPORT cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes,
                                                const void* pointer) {
  return call("cudaPointerGetAttributes", [&] {
    auto& result = output(attributes) = {};
    void* const address = const_cast<void*>(pointer);
    const auto region = identify(address_of(pointer));
    if (!region) {
      result.type = cudaMemoryTypeUnregistered;
      result.device = cudaInvalidDeviceId;
      result.hostPointer = address;
      return;
    }
    result.type = region->is_host_memory()        ? cudaMemoryTypeHost
                  : region->kind == Kind::managed ? cudaMemoryTypeManaged
                                                  : cudaMemoryTypeDevice;
    result.device = region->device;
    result.devicePointer = address;
    result.hostPointer = region->host_can_read() ? address : nullptr;
  });
}

// The driver's questions about a pointer.
#include <cstring>

#include "sim/api/driver.hpp"
#include "sim/memory/region.hpp"

namespace gpubuf::sim::detail {
namespace {

using Kind = Region::Kind;

// With no region, gives what the driver gives for memory that it does not know.
void answer(void* data, CUpointer_attribute attribute, CUdeviceptr address, const Region* region) {
  require(data != nullptr);
  const Region nothing;
  const Region& known = region ? *region : nothing;
  const auto put = [&]<std::regular Value>(Value value) {
    if (!region) value = {};
    std::memcpy(data, &value, sizeof value);
  };
  // For mapped memory, the range is the whole reservation.
  const AddressRange* const range = known.range.get();
  const bool has_context = known.kind == Kind::plain || known.host_can_read();
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return put(has_context ? context_handle(known.device) : nullptr);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return put(known.is_host_memory() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return put(address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return put(known.host_can_read() ? address : 0);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return put(known.id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return put(unsigned{known.kind == Kind::managed});
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
      return put(unsigned{known.rdma ||
                          (known.kind == Kind::plain && device_at(known.device).features.rdma)});
    case CU_POINTER_ATTRIBUTE_MAPPED:
      return put(1U);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      *static_cast<int*>(data) = region ? known.device : cudaInvalidDeviceId;
      return;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return put(range ? range->begin : known.begin);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return put(range ? range->size : known.size);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      return put(known.begin);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      return put(known.size);
    default:
      fail(cudaErrorNotSupported);
  }
}

CUresult get_attribute(void* data, CUpointer_attribute attribute, CUdeviceptr address) {
  return driver_call("cuPointerGetAttribute", [&] {
    const auto region = identify(address);
    require(region && (attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || region->host_can_read()));
    answer(data, attribute, address, region.get());
  });
}

CUresult get_attributes(unsigned count, CUpointer_attribute* attributes, void** data,
                        CUdeviceptr address) {
  return driver_call("cuPointerGetAttributes", [&] {
    require(attributes != nullptr && data != nullptr);
    const auto region = identify(address);
    for (unsigned i = 0; i < count; ++i) answer(data[i], attributes[i], address, region.get());
  });
}

}  // namespace

std::vector<EntryPoint> pointer_entry_points() {
  return {SIM_ENTRY_POINT(cuPointerGetAttribute, get_attribute),
          SIM_ENTRY_POINT(cuPointerGetAttributes, get_attributes)};
}

}  // namespace gpubuf::sim::detail

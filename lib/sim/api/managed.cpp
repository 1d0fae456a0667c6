// Prefetching. No bytes move, but it is ordered and checked like a read.
#include "sim/capture.hpp"
#include "sim/work.hpp"

using namespace gpubuf::sim::detail;

namespace {

RegionPtr managed_region(const void* pointer, std::size_t bytes) {
  auto region = region_at(address_of(pointer));
  require(region && region->kind == Region::Kind::managed && bytes != 0 &&
          bytes <= region->end() - address_of(pointer));
  return region;
}

cudaError_t prefetch(const void* pointer, std::size_t bytes, int target, cudaStream_t handle) {
  return call("cudaMemPrefetchAsync", [&] {
    const auto stream = find_stream(handle);
    forbid_on_capturing_stream(*stream);
    const auto region = managed_region(pointer, bytes);
    for (const int device : {stream->device, target == cudaCpuDeviceId ? stream->device : target}) {
      require(device_at(checked_device(device)).features.concurrent_managed_access,
              cudaErrorInvalidDevice);
    }
    submit(*stream, {.name = "cudaMemPrefetchAsync",
                     .extents = {{.address = address_of(pointer), .width = bytes}}});
    region->prefetched_to = target;
  });
}

}  // namespace

#if CUDART_VERSION >= 13000
SIM_EXPORT cudaError_t cudaMemPrefetchAsync(const void* pointer, std::size_t bytes,
                                            cudaMemLocation location, unsigned /*flags*/,
                                            cudaStream_t stream) {
  const bool to_device = location.type == cudaMemLocationTypeDevice;
  return prefetch(pointer, bytes, to_device ? location.id : cudaCpuDeviceId, stream);
}
#else
SIM_EXPORT cudaError_t cudaMemPrefetchAsync(const void* pointer, std::size_t bytes, int device,
                                            cudaStream_t stream) {
  return prefetch(pointer, bytes, device, stream);
}
#endif

// Answers for the whole allocation, whichever part of it was prefetched.
SIM_EXPORT cudaError_t cudaMemRangeGetAttribute(void* data, std::size_t data_bytes,
                                                cudaMemRangeAttribute attribute,
                                                const void* pointer, std::size_t bytes) {
  return call("cudaMemRangeGetAttribute", [&] {
    require(attribute == cudaMemRangeAttributeLastPrefetchLocation, cudaErrorNotSupported);
    require(data_bytes == sizeof(int));
    output(static_cast<int*>(data)) = managed_region(pointer, bytes)->prefetched_to;
  });
}

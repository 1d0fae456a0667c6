// The runtime's device calls.
#include <cstdio>

#include "sim/capture.hpp"
#include "sim/event.hpp"
#include "sim/memory/address_space.hpp"
#include "sim/memory/pool.hpp"

using namespace gpubuf::sim::detail;

SIM_EXPORT cudaError_t cudaGetDeviceCount(int* count) {
  if (count != nullptr) *count = 0;
  return call("cudaGetDeviceCount", Api::contextless, [&] { output(count) = device_count(); });
}

SIM_EXPORT cudaError_t cudaGetDevice(int* device) {
  return call("cudaGetDevice", Api::contextless, [&] { output(device) = current_device(); });
}

SIM_EXPORT cudaError_t cudaSetDevice(int device) {
  return call("cudaSetDevice", Api::contextless, [&] {
    this_thread().device = bind_context(device);
    this_thread().in_other_context = false;
  });
}

SIM_EXPORT cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return call("cudaDeviceGetAttribute", Api::contextless,
              [&] { output(value) = device_attribute(attribute, device); });
}

SIM_EXPORT cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return call("cudaGetDeviceProperties", Api::contextless, [&] {
    const auto get = [&](cudaDeviceAttr attribute) { return device_attribute(attribute, device); };
    cudaDeviceProp result{};
    std::snprintf(result.name, sizeof result.name, "gpubuf simulator");
    result.totalGlobalMem = device_at(checked_device(device)).memory_limit;
    result.major = get(cudaDevAttrComputeCapabilityMajor);
    result.warpSize = get(cudaDevAttrWarpSize);
    result.multiProcessorCount = get(cudaDevAttrMultiProcessorCount);
    result.maxThreadsPerBlock = get(cudaDevAttrMaxThreadsPerBlock);
    result.maxThreadsPerMultiProcessor = get(cudaDevAttrMaxThreadsPerMultiProcessor);
    result.maxGridSize[0] = get(cudaDevAttrMaxGridDimX);
    result.memPitch = static_cast<std::size_t>(get(cudaDevAttrMaxPitch));
    result.textureAlignment = static_cast<std::size_t>(get(cudaDevAttrTextureAlignment));
    result.pciBusID = get(cudaDevAttrPciBusId);
    result.asyncEngineCount = get(cudaDevAttrAsyncEngineCount);
    result.concurrentKernels = get(cudaDevAttrConcurrentKernels);
    result.unifiedAddressing = get(cudaDevAttrUnifiedAddressing);
    result.canMapHostMemory = get(cudaDevAttrCanMapHostMemory);
    result.managedMemory = get(cudaDevAttrManagedMemory);
    result.concurrentManagedAccess = get(cudaDevAttrConcurrentManagedAccess);
    result.streamPrioritiesSupported = get(cudaDevAttrStreamPrioritiesSupported);
    result.hostRegisterSupported = get(cudaDevAttrHostRegisterSupported);
    result.memoryPoolsSupported = get(cudaDevAttrMemoryPoolsSupported);
    output(properties) = result;
  });
}

SIM_EXPORT cudaError_t cudaDeviceGetPCIBusId(char* text, int length, int device) {
  return call("cudaDeviceGetPCIBusId", Api::contextless, [&] {
    require(text != nullptr && length > 0);
    // No machine has this domain, so nothing that is looked up under it belongs to real hardware.
    std::snprintf(text, static_cast<std::size_t>(length), "FFFF:%02X:00.0",
                  static_cast<unsigned>(device_attribute(cudaDevAttrPciBusId, device)));
  });
}

SIM_EXPORT cudaError_t cudaDeviceSynchronize() {
  return call("cudaDeviceSynchronize", [] {
    forbid_on_capturing_device(current_device());
    synchronize_device(current_device());
    trim_pools_to_threshold();
  });
}

SIM_EXPORT cudaError_t cudaDeviceReset() {
  return call("cudaDeviceReset", Api::contextless, [] {
    const int device = checked_device(current_device());
    auto& state = device_at(device);
    try {
      if (!state.poisoned) synchronize_device(device);
    } catch (const Failure&) {
      // A fault or another reset during the wait leaves nothing to wait for.
    }
    drop_work(device);
    destroy_streams(device);
    destroy_events(device);
    destroy_context_memory(device);
    for (int other = 0; other < gpubuf::sim::max_devices; ++other) {
      device_at(other).peers &= ~only(device);
    }
    reuse_addresses();
    state.kernels_loaded = false;
    state.peers = 0;
    state.context_id = 0;
    state.poisoned = false;
  });
}

SIM_EXPORT cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return call("cudaDeviceCanAccessPeer", Api::contextless,
              [&] { output(can) = can_access_peer(checked_device(device), checked_device(peer)); });
}

SIM_EXPORT cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return call("cudaDeviceEnablePeerAccess", [&] {
    require(flags == 0);
    require(checked_device(peer) != current_device(), cudaErrorInvalidDevice);
    require(can_access_peer(current_device(), peer), cudaErrorPeerAccessUnsupported);
    auto& peers = device_at(current_device()).peers;
    require((peers & only(peer)) == 0, cudaErrorPeerAccessAlreadyEnabled);
    make_context(peer);
    peers |= only(peer);
  });
}

SIM_EXPORT cudaError_t cudaDeviceDisablePeerAccess(int peer) {
  return call("cudaDeviceDisablePeerAccess", [&] {
    auto& peers = device_at(current_device()).peers;
    require((peers & only(checked_device(peer))) != 0, cudaErrorPeerAccessNotEnabled);
    peers &= ~only(peer);
  });
}

SIM_EXPORT cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return call("cudaDeviceGetStreamPriorityRange", [&] {
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = greatest_priority;
  });
}

SIM_EXPORT cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return call("cudaMemGetInfo", [&] {
    if (free != nullptr) *free = device_at(current_device()).free_bytes();
    if (total != nullptr) *total = device_at(current_device()).memory_limit;
  });
}

SIM_EXPORT cudaError_t cudaDriverGetVersion(int* version) {
  return call("cudaDriverGetVersion", Api::driverless,
              [&] { output(version) = process().driver_present ? CUDART_VERSION : 0; });
}

SIM_EXPORT cudaError_t cudaRuntimeGetVersion(int* version) {
  return call("cudaRuntimeGetVersion", Api::driverless, [&] { output(version) = CUDART_VERSION; });
}

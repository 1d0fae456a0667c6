#include "sim/device.hpp"

#include <cuda.h>

#include <array>

namespace gpubuf::sim::detail {
namespace {

struct Unlocked {
  std::condition_variable signal;
};

struct Machine {
  int count = 1;
  std::array<Device, max_devices> devices;
  std::uint64_t contexts = 0;
};

}  // namespace

int& device_count() { return immortal<Machine>().count; }

Device& device_at(int device) {
  return immortal<Machine>().devices[static_cast<std::size_t>(device)];
}

DriverLock::DriverLock(int device) : device_(device) { ++device_at(device).waiting_frees; }

DriverLock::~DriverLock() {
  if (--device_at(device_).waiting_frees == 0) immortal<Unlocked>().signal.notify_all();
}

void DriverLock::await(int device) {
  while (device_at(device).waiting_frees != 0) sleep_on(immortal<Unlocked>().signal);
}

int checked_device(int device) {
  require(device >= 0 && device < device_count(), cudaErrorInvalidDevice);
  return device;
}

int current_device() {
  const auto& thread = this_thread();
  return thread.context == no_context ? thread.device : thread.context;
}

void make_context(int device) {
  auto& id = device_at(checked_device(device)).context_id;
  if (id == 0) id = ++immortal<Machine>().contexts;
}

int bind_context(int device) {
  make_context(device);
  return this_thread().context = device;
}

int require_context() {
  const int device = this_thread().context;
  require(device != no_context, cudaErrorDeviceUninitialized);
  require(device_at(device).context_id != 0, cudaErrorContextIsDestroyed);
  return device;
}

void require_healthy(int device) { require(!device_at(device).poisoned, cudaErrorIllegalAddress); }

bool can_access_peer(int device, int peer) {
  return device != peer && device_at(device).features.peer_access &&
         device_at(peer).features.peer_access;
}

// The runtime and the driver number their attributes alike, and only the driver names them all.
int device_attribute(int attribute, int device) {
  const auto& features = device_at(checked_device(device)).features;
  require(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
      return features.virtual_memory;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
      return features.memory_pools;
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
      return features.host_register;
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
      return features.host_register && !features.wsl2;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
      return features.rdma;
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS:
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES:
      return features.host_page_tables;
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
      return features.virtual_memory && features.shareable_memory;
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
      return features.concurrent_managed_access;
    case CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT:
      return 512;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 1;
    case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT:
      return 2;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return 9;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
      return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
      return device + 1;
    case CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID:
      return -1;
    default:
      return 0;
  }
}

void charge(int device, std::size_t bytes) {
  require(bytes <= device_at(device).free_bytes(), cudaErrorMemoryAllocation);
  device_at(device).usage.device_bytes += bytes;
}

void refund(int device, std::size_t bytes) noexcept {
  device_at(device).usage.device_bytes -= bytes;
}

}  // namespace gpubuf::sim::detail

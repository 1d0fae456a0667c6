// The runtime's stream-ordered allocator.
#include "sim/memory/pool.hpp"
#include "sim/capture.hpp"

using namespace gpubuf::sim::detail;

namespace {

int* flag_of(Pool& pool, cudaMemPoolAttr attribute) {
  switch (attribute) {
    case cudaMemPoolReuseFollowEventDependencies:
      return &pool.follow_event_dependencies;
    case cudaMemPoolReuseAllowOpportunistic:
      return &pool.allow_opportunistic;
    case cudaMemPoolReuseAllowInternalDependencies:
      return &pool.allow_internal_dependencies;
    default:
      return nullptr;
  }
}

std::uint64_t counter_of(const Pool& pool, cudaMemPoolAttr attribute) {
  switch (attribute) {
    case cudaMemPoolAttrReleaseThreshold:
      return pool.release_threshold;
    case cudaMemPoolAttrReservedMemCurrent:
      return pool.reserved;
    case cudaMemPoolAttrReservedMemHigh:
      return pool.reserved_high;
    case cudaMemPoolAttrUsedMemCurrent:
      return pool.used;
    case cudaMemPoolAttrUsedMemHigh:
      return pool.used_high;
    default:
      fail(cudaErrorInvalidValue);
  }
}

void set_counter(Pool& pool, cudaMemPoolAttr attribute, std::uint64_t value) {
  if (attribute == cudaMemPoolAttrReleaseThreshold) {
    pool.release_threshold = value;
  } else if (attribute == cudaMemPoolAttrReservedMemHigh && value == 0) {
    pool.reserved_high = pool.reserved;
  } else {
    require(attribute == cudaMemPoolAttrUsedMemHigh && value == 0);
    pool.used_high = pool.used;
  }
}

}  // namespace

SIM_EXPORT cudaError_t cudaMallocAsync(void** pointer, std::size_t bytes, cudaStream_t handle) {
  return call("cudaMallocAsync", [&] {
    auto& result = output(pointer);
    const auto stream = find_stream(handle);
    result = allocate_async(bytes, current_pool(stream->device), *stream);
  });
}

SIM_EXPORT cudaError_t cudaMallocFromPoolAsync(void** pointer, std::size_t bytes,
                                               cudaMemPool_t pool, cudaStream_t stream) {
  return call("cudaMallocFromPoolAsync", [&] {
    auto& result = output(pointer);
    result = allocate_async(bytes, pool, *find_stream(stream));
  });
}

SIM_EXPORT cudaError_t cudaFreeAsync(void* pointer, cudaStream_t handle) {
  return call("cudaFreeAsync", [&] {
    const auto stream = find_stream(handle);
    require(device_at(stream->device).features.memory_pools, cudaErrorNotSupported);
    if (pointer != nullptr) free_async(address_of(pointer), *stream);
  });
}

SIM_EXPORT cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return call("cudaMemPoolCreate", [&] {
    forbid_unsafe_call();
    require(pool && properties && properties->allocType == cudaMemAllocationTypePinned);
    require(properties->location.type == cudaMemLocationTypeDevice &&
                properties->handleTypes == cudaMemHandleTypeNone,
            cudaErrorNotSupported);
    *pool = create_pool(properties->location.id, properties->maxSize);
  });
}

SIM_EXPORT cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  return call("cudaMemPoolDestroy", [&] {
    forbid_unsafe_call();
    destroy_pool(pool);
  });
}

SIM_EXPORT cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t handle, cudaMemPoolAttr attribute,
                                               void* value) {
  return call("cudaMemPoolGetAttribute", [&] {
    const auto pool = find_pool(handle);
    if (const int* flag = flag_of(*pool, attribute)) {
      output(static_cast<int*>(value)) = *flag;
    } else {
      output(static_cast<std::uint64_t*>(value)) = counter_of(*pool, attribute);
    }
  });
}

SIM_EXPORT cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t handle, cudaMemPoolAttr attribute,
                                               void* value) {
  return call("cudaMemPoolSetAttribute", [&] {
    forbid_unsafe_call();
    const auto pool = find_pool(handle);
    require(value != nullptr);
    if (int* flag = flag_of(*pool, attribute)) {
      *flag = *static_cast<const int*>(value);
    } else {
      set_counter(*pool, attribute, *static_cast<const std::uint64_t*>(value));
    }
  });
}

SIM_EXPORT cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, std::size_t keep_bytes) {
  return call("cudaMemPoolTrimTo", [&] {
    forbid_unsafe_call();
    find_pool(pool)->trim(keep_bytes);
  });
}

SIM_EXPORT cudaError_t cudaMemPoolSetAccess(cudaMemPool_t handle, const cudaMemAccessDesc* list,
                                            std::size_t count) {
  return call("cudaMemPoolSetAccess", [&] {
    forbid_unsafe_call();
    const auto pool = find_pool(handle);
    require(list != nullptr || count == 0);
    DeviceSet access = pool->access;
    for (const cudaMemAccessDesc& entry : std::span(list, count)) {
      require(entry.location.type == cudaMemLocationTypeDevice);
      const int device = checked_device(entry.location.id);
      if (entry.flags == cudaMemAccessFlagsProtNone) {
        require(device != pool->device, cudaErrorInvalidDevice);
        access &= ~only(device);
      } else {
        require(entry.flags == cudaMemAccessFlagsProtReadWrite);
        require(device == pool->device || can_access_peer(device, pool->device),
                cudaErrorInvalidDevice);
        access |= only(device);
      }
    }
    pool->access = access;
  });
}

SIM_EXPORT cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  return call("cudaDeviceGetDefaultMemPool", [&] { output(pool) = default_pool(device); });
}

SIM_EXPORT cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int device) {
  return call("cudaDeviceGetMemPool", [&] { output(pool) = current_pool(device); });
}

SIM_EXPORT cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t pool) {
  return call("cudaDeviceSetMemPool", [&] { set_current_pool(device, pool); });
}

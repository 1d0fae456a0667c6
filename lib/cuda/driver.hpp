// The driver calls that the runtime lacks, or has only at a higher cost. They are fetched through
// cudart, so the library does not link libcuda. None creates a context or sets the last error.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <atomic>

#include "base/lock_rank.hpp"

namespace gpubuf::detail {

/// Throws if the driver lacks the call.
void* fetch_driver_call(const char* name, int version);

// One version names both the type and what is asked for, so the two cannot differ.
#define GPUBUF_DRIVER_CALL(member, name, version) \
  PFN_##name##_v##version member =                \
      reinterpret_cast<decltype(member)>(fetch_driver_call(#name, version))

struct Driver {
  GPUBUF_DRIVER_CALL(device_get, cuDeviceGet, 2000);
  GPUBUF_DRIVER_CALL(primary_retain, cuDevicePrimaryCtxRetain, 7000);
  GPUBUF_DRIVER_CALL(primary_state, cuDevicePrimaryCtxGetState, 7000);
  GPUBUF_DRIVER_CALL(get_current, cuCtxGetCurrent, 4000);
  GPUBUF_DRIVER_CALL(set_current, cuCtxSetCurrent, 4000);
  GPUBUF_DRIVER_CALL(context_device, cuCtxGetDevice, 2000);
  GPUBUF_DRIVER_CALL(context_id, cuCtxGetId, 12000);
  GPUBUF_DRIVER_CALL(stream_context, cuStreamGetCtx, 9020);
  GPUBUF_DRIVER_CALL(stream_id, cuStreamGetId, 12000);
  GPUBUF_DRIVER_CALL(is_capturing, cuStreamIsCapturing, 10000);
  GPUBUF_DRIVER_CALL(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, 10010);
  GPUBUF_DRIVER_CALL(event_record, cuEventRecord, 2000);
  GPUBUF_DRIVER_CALL(pointer_attributes, cuPointerGetAttributes, 7000);
  GPUBUF_DRIVER_CALL(memset_16, cuMemsetD16Async, 3020);
  GPUBUF_DRIVER_CALL(memset_32, cuMemsetD32Async, 3020);
  GPUBUF_DRIVER_CALL(granularity, cuMemGetAllocationGranularity, 10020);
  GPUBUF_DRIVER_CALL(address_reserve, cuMemAddressReserve, 10020);
  GPUBUF_DRIVER_CALL(address_free, cuMemAddressFree, 10020);
  GPUBUF_DRIVER_CALL(memory_create, cuMemCreate, 10020);
  GPUBUF_DRIVER_CALL(memory_release, cuMemRelease, 10020);
  GPUBUF_DRIVER_CALL(map, cuMemMap, 10020);
  GPUBUF_DRIVER_CALL(unmap, cuMemUnmap, 10020);
  GPUBUF_DRIVER_CALL(set_access, cuMemSetAccess, 10020);
  GPUBUF_DRIVER_CALL(memory_retain, cuMemRetainAllocationHandle, 11000);
  GPUBUF_DRIVER_CALL(memory_export, cuMemExportToShareableHandle, 10020);
  GPUBUF_DRIVER_CALL(memory_import, cuMemImportFromShareableHandle, 10020);
  GPUBUF_DRIVER_CALL(wait_value, cuStreamWaitValue32, 11070);
  GPUBUF_DRIVER_CALL(write_value, cuStreamWriteValue32, 11070);

  int version = 0;
};

extern std::atomic<const Driver*> loaded_driver;

const Driver& load_driver();

/// Throws only until it has succeeded once, so never where a Context exists.
inline const Driver& driver() {
  assert_may_call_cuda();
  const Driver* const loaded = loaded_driver.load(std::memory_order_acquire);
  return loaded != nullptr ? *loaded : load_driver();
}

}  // namespace gpubuf::detail

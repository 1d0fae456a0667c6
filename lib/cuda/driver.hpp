// The driver calls that the runtime lacks, or has only at a higher cost. They are fetched through
// cudart, so the library does not link libcuda. None creates a context or sets the last error.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <atomic>

#include "base/lock_rank.hpp"

namespace gpubuf::detail {

struct Driver {
  PFN_cuDeviceGet_v2000 device_get;
  PFN_cuDevicePrimaryCtxRetain_v7000 primary_retain;
  PFN_cuDevicePrimaryCtxGetState_v7000 primary_state;
  PFN_cuCtxGetCurrent_v4000 get_current;
  PFN_cuCtxSetCurrent_v4000 set_current;
  PFN_cuCtxGetDevice_v2000 context_device;
  PFN_cuCtxGetId_v12000 context_id;
  PFN_cuStreamGetCtx_v9020 stream_context;
  PFN_cuStreamGetId_v12000 stream_id;
  PFN_cuStreamIsCapturing_v10000 is_capturing;
  PFN_cuThreadExchangeStreamCaptureMode_v10010 exchange_capture_mode;
  PFN_cuEventRecord_v2000 event_record;
  PFN_cuPointerGetAttributes_v7000 pointer_attributes;
  PFN_cuMemsetD16Async_v3020 memset_16;
  PFN_cuMemsetD32Async_v3020 memset_32;
  PFN_cuMemGetAllocationGranularity_v10020 granularity;
  PFN_cuMemAddressReserve_v10020 address_reserve;
  PFN_cuMemAddressFree_v10020 address_free;
  PFN_cuMemCreate_v10020 memory_create;
  PFN_cuMemRelease_v10020 memory_release;
  PFN_cuMemMap_v10020 map;
  PFN_cuMemUnmap_v10020 unmap;
  PFN_cuMemSetAccess_v10020 set_access;
  PFN_cuMemRetainAllocationHandle_v11000 memory_retain;
  PFN_cuMemExportToShareableHandle_v10020 memory_export;
  PFN_cuMemImportFromShareableHandle_v10020 memory_import;
  PFN_cuStreamWaitValue32_v11070 wait_value;
  PFN_cuStreamWriteValue32_v11070 write_value;

  int version;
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

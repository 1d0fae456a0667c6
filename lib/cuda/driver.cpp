#include "cuda/driver.hpp"

#include <cuda_runtime_api.h>

#include "base/mutex.hpp"
#include "base/process.hpp"
#include "cuda/errors.hpp"

namespace gpubuf::detail {

std::atomic<const Driver*> loaded_driver{nullptr};

namespace {

// The runtime of CUDA 12.2 cannot be asked for a version: it gives the signature of whichever
// libcudart.so.12 is loaded. So it is asked for this one function, which all of CUDA 12 has alike.
PFN_cuGetProcAddress_v12000 fetch_look_up() {
  constexpr const char* name = "cuGetProcAddress";
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableLegacyStream), name);
#else
  check(cudaGetDriverEntryPoint(name, &address, cudaEnableLegacyStream), name);
#endif
  if (address == nullptr) throw_cuda(cudaErrorInsufficientDriver, name, 0);
  return reinterpret_cast<PFN_cuGetProcAddress_v12000>(address);
}

void* fetch(PFN_cuGetProcAddress_v12000 look_up, const char* name, int version) {
  void* address = nullptr;
  check(look_up(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr), name);
  if (address == nullptr) throw_cuda(cudaErrorInsufficientDriver, name, 0);
  return address;
}

// One version names both the type and what is asked for, so the two cannot differ.
#define FETCH(name, version) \
  reinterpret_cast<PFN_##name##_v##version>(fetch(look_up, #name, version))

}  // namespace

const Driver& load_driver() {
  refuse_if_forked();
  static Mutex<LockRank::driver> mutex;
  static Driver table;
  const std::lock_guard lock(mutex);
  if (loaded_driver.load() != nullptr) return table;

  int devices = 0;
  check(cudaGetDeviceCount(&devices), "cudaGetDeviceCount");  // starts the driver
  check(cudaDriverGetVersion(&table.version), "cudaDriverGetVersion");
  const auto look_up = fetch_look_up();
  table.device_get = FETCH(cuDeviceGet, 2000);
  table.primary_retain = FETCH(cuDevicePrimaryCtxRetain, 7000);
  table.primary_state = FETCH(cuDevicePrimaryCtxGetState, 7000);
  table.get_current = FETCH(cuCtxGetCurrent, 4000);
  table.set_current = FETCH(cuCtxSetCurrent, 4000);
  table.context_device = FETCH(cuCtxGetDevice, 2000);
  table.context_id = FETCH(cuCtxGetId, 12000);
  table.stream_context = FETCH(cuStreamGetCtx, 9020);
  table.stream_id = FETCH(cuStreamGetId, 12000);
  table.is_capturing = FETCH(cuStreamIsCapturing, 10000);
  table.exchange_capture_mode = FETCH(cuThreadExchangeStreamCaptureMode, 10010);
  table.event_record = FETCH(cuEventRecord, 2000);
  table.pointer_attributes = FETCH(cuPointerGetAttributes, 7000);
  table.memset_16 = FETCH(cuMemsetD16Async, 3020);
  table.memset_32 = FETCH(cuMemsetD32Async, 3020);
  table.granularity = FETCH(cuMemGetAllocationGranularity, 10020);
  table.address_reserve = FETCH(cuMemAddressReserve, 10020);
  table.address_free = FETCH(cuMemAddressFree, 10020);
  table.memory_create = FETCH(cuMemCreate, 10020);
  table.memory_release = FETCH(cuMemRelease, 10020);
  table.map = FETCH(cuMemMap, 10020);
  table.unmap = FETCH(cuMemUnmap, 10020);
  table.set_access = FETCH(cuMemSetAccess, 10020);
  table.memory_retain = FETCH(cuMemRetainAllocationHandle, 11000);
  table.memory_export = FETCH(cuMemExportToShareableHandle, 10020);
  table.memory_import = FETCH(cuMemImportFromShareableHandle, 10020);
  table.wait_value = FETCH(cuStreamWaitValue32, 11070);
  table.write_value = FETCH(cuStreamWriteValue32, 11070);
  watch_process();
  loaded_driver.store(&table, std::memory_order_release);
  return table;
}

}  // namespace gpubuf::detail

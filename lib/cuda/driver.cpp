#include "cuda/driver.hpp"

#include <cuda_runtime_api.h>

#include <mutex>
#include <type_traits>

#include "base/process.hpp"
#include "cuda/errors.hpp"

namespace gpubuf::detail {

std::atomic<const Driver*> loaded_driver{nullptr};

namespace {

template <class Function>
requires std::is_function_v<Function>
void fetch(Function*& function, const char* name) {
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  constexpr unsigned signatures_of = 12000;
  check(cudaGetDriverEntryPointByVersion(name, &address, signatures_of, cudaEnableLegacyStream),
        name);
#else
  check(cudaGetDriverEntryPoint(name, &address, cudaEnableLegacyStream), name);
#endif
  if (address == nullptr) throw_cuda(cudaErrorInsufficientDriver, name, 0);
  function = reinterpret_cast<Function*>(address);
}

}  // namespace

const Driver& load_driver() {
  refuse_if_forked();
  static std::mutex mutex;
  static Driver table;
  const std::lock_guard lock(mutex);
  if (loaded_driver.load() != nullptr) return table;

  int devices = 0;
  check(cudaGetDeviceCount(&devices), "cudaGetDeviceCount");  // starts the driver
  check(cudaDriverGetVersion(&table.version), "cudaDriverGetVersion");
  fetch(table.device_get, "cuDeviceGet");
  fetch(table.primary_retain, "cuDevicePrimaryCtxRetain");
  fetch(table.primary_state, "cuDevicePrimaryCtxGetState");
  fetch(table.get_current, "cuCtxGetCurrent");
  fetch(table.set_current, "cuCtxSetCurrent");
  fetch(table.context_device, "cuCtxGetDevice");
  fetch(table.context_id, "cuCtxGetId");
  fetch(table.stream_context, "cuStreamGetCtx");
  fetch(table.stream_id, "cuStreamGetId");
  fetch(table.is_capturing, "cuStreamIsCapturing");
  fetch(table.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  fetch(table.event_record, "cuEventRecord");
  fetch(table.pointer_attributes, "cuPointerGetAttributes");
  fetch(table.memset_16, "cuMemsetD16Async");
  fetch(table.memset_32, "cuMemsetD32Async");
  fetch(table.allocate_async, "cuMemAllocAsync");
  fetch(table.allocate_from_pool, "cuMemAllocFromPoolAsync");
  fetch(table.free_async, "cuMemFreeAsync");
  fetch(table.granularity, "cuMemGetAllocationGranularity");
  fetch(table.address_reserve, "cuMemAddressReserve");
  fetch(table.address_free, "cuMemAddressFree");
  fetch(table.memory_create, "cuMemCreate");
  fetch(table.memory_release, "cuMemRelease");
  fetch(table.map, "cuMemMap");
  fetch(table.unmap, "cuMemUnmap");
  fetch(table.set_access, "cuMemSetAccess");
  watch_process();
  loaded_driver.store(&table, std::memory_order_release);
  return table;
}

}  // namespace gpubuf::detail

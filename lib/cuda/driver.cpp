#include "cuda/driver.hpp"

#include <cuda_runtime_api.h>

#include "base/mutex.hpp"
#include "base/process.hpp"
#include "cuda/context.hpp"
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

}  // namespace

void* fetch_driver_call(const char* name, int version) {
  static const auto look_up = fetch_look_up();
  void* address = nullptr;
  check(look_up(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr), name);
  if (address == nullptr) throw_cuda(cudaErrorInsufficientDriver, name, 0);
  return address;
}

const Driver& load_driver() {
  refuse_if_forked();
  static Mutex<LockRank::driver> mutex;
  const std::lock_guard lock(mutex);
  if (const Driver* const loaded = loaded_driver.load()) return *loaded;

  static_cast<void>(device_count());  // starts the driver
  Driver& table = immortal<Driver>();
  check(cudaDriverGetVersion(&table.version), "cudaDriverGetVersion");
  watch_process();
  loaded_driver.store(&table, std::memory_order_release);
  return table;
}

}  // namespace gpubuf::detail

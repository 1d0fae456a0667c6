// The runtime's look-up of driver functions.
#include "sim/api/driver.hpp"

using namespace gpubuf::sim::detail;

namespace {

// A program built for any CUDA 12 may be run with the newest libcudart.so.12.
constexpr unsigned newest_version = CUDART_VERSION < 12090 ? 12090 : CUDART_VERSION;

void* find_function(std::string_view symbol, unsigned version, bool per_thread);

CUresult get_proc_address(const char* symbol, void** function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* status) {
  return driver_call("cuGetProcAddress", [&] {
    require(symbol != nullptr && version > 0 && static_cast<unsigned>(version) <= newest_version);
    output(function) = find_function(symbol, static_cast<unsigned>(version),
                                     flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    if (status == nullptr) return;
    *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  });
}

void* find_function(std::string_view symbol, unsigned version, bool per_thread) {
  if (symbol == "cuGetProcAddress" && version >= 12000)
    return reinterpret_cast<void*>(get_proc_address);
  for (const auto group : {context_entry_points, stream_entry_points, pointer_entry_points,
                           virtual_memory_entry_points}) {
    for (const EntryPoint& entry : group()) {
      if (entry.name == symbol && entry.since <= version)
        return per_thread ? entry.per_thread : entry.legacy;
    }
  }
  return nullptr;
}

// Like the real one, it succeeds with a null pointer for a name that it does not know.
cudaError_t look_up(const char* name, const char* symbol, void** function, unsigned version,
                    unsigned long long flags, cudaDriverEntryPointQueryResult* status) {
  return call(name, Api::contextless, [&] {
    require(symbol != nullptr && version <= newest_version);
    require(flags <= cudaEnablePerThreadDefaultStream);
    output(function) = find_function(symbol, version, flags == cudaEnablePerThreadDefaultStream);
    if (status == nullptr) return;
    *status = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  });
}

unsigned long long per_thread_by_default(unsigned long long flags) {
  if (flags == cudaEnableDefault) return cudaEnablePerThreadDefaultStream;
  return flags;
}

}  // namespace

SIM_EXPORT cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** function,
                                               unsigned long long flags,
                                               cudaDriverEntryPointQueryResult* status) {
  return look_up("cudaGetDriverEntryPoint", symbol, function, newest_version, flags, status);
}

SIM_EXPORT cudaError_t cudaGetDriverEntryPoint_ptsz(const char* symbol, void** function,
                                                    unsigned long long flags,
                                                    cudaDriverEntryPointQueryResult* status) {
  return look_up("cudaGetDriverEntryPoint", symbol, function, newest_version,
                 per_thread_by_default(flags), status);
}

SIM_EXPORT cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function,
                                                        unsigned version, unsigned long long flags,
                                                        cudaDriverEntryPointQueryResult* status) {
  return look_up("cudaGetDriverEntryPointByVersion", symbol, function, version, flags, status);
}

SIM_EXPORT cudaError_t cudaGetDriverEntryPointByVersion_ptsz(
    const char* symbol, void** function, unsigned version, unsigned long long flags,
    cudaDriverEntryPointQueryResult* status) {
  return look_up("cudaGetDriverEntryPointByVersion", symbol, function, version,
                 per_thread_by_default(flags), status);
}

// The runtime's look-up of driver functions.
#include "driver.hpp"

using namespace gpubuf::sim::detail;

namespace {

void* find_function(std::string_view symbol, bool per_thread) {
  for (const auto group : {context_entry_points, stream_entry_points, pointer_entry_points,
                           virtual_memory_entry_points}) {
    for (const EntryPoint& entry : group()) {
      if (entry.name == symbol) return per_thread ? entry.per_thread : entry.legacy;
    }
  }
  return nullptr;
}

// Like the real one, it succeeds with a null pointer for a name that it does not know.
cudaError_t look_up(const char* name, const char* symbol, void** function, unsigned version,
                    unsigned long long flags, cudaDriverEntryPointQueryResult* status) {
  return call(name, Api::contextless, [&] {
    require(symbol != nullptr && version <= CUDART_VERSION);
    require(flags <= cudaEnablePerThreadDefaultStream);
    output(function) = find_function(symbol, flags == cudaEnablePerThreadDefaultStream);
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
  return look_up("cudaGetDriverEntryPoint", symbol, function, CUDART_VERSION, flags, status);
}

SIM_EXPORT cudaError_t cudaGetDriverEntryPoint_ptsz(const char* symbol, void** function,
                                                    unsigned long long flags,
                                                    cudaDriverEntryPointQueryResult* status) {
  return look_up("cudaGetDriverEntryPoint", symbol, function, CUDART_VERSION,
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

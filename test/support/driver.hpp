// The driver's functions, without linking it.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <type_traits>

#define DRIVER(name) gpubuf::test::driver_function<decltype(name)>(#name)

namespace gpubuf::test {

template <class Function>
requires std::is_function_v<Function> Function* driver_function(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 12060
  cudaGetDriverEntryPointByVersion(name, &function, 12060, cudaEnableDefault, nullptr);
#else
  cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, nullptr);
#endif
  return reinterpret_cast<Function*>(function);
}

}  // namespace gpubuf::test

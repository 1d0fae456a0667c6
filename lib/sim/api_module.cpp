// What the code that nvcc generates calls. With these here, the linker takes nothing from the
// static cudart, whose functions would otherwise come before the simulator's.
//
// Registration runs before main, so it takes no part in the simulator's state and is not counted.
#include <cxxabi.h>

#include <cstdlib>
#include <map>
#include <mutex>

#include "call.hpp"

using namespace gpubuf::sim::detail;
using gpubuf::sim::ViolationKind;
using std::size_t;

namespace {

class KernelNames {
public:
  void add(const void* kernel, const char* mangled) {
    const std::lock_guard lock(mutex_);
    names_.insert_or_assign(kernel, mangled);
  }

  std::string of(const void* kernel) {
    const std::lock_guard lock(mutex_);
    const auto found = names_.find(kernel);
    if (found == names_.end()) return "the kernel";
    const std::unique_ptr<char, void (*)(void*)> readable(
        abi::__cxa_demangle(found->second.c_str(), nullptr, nullptr, nullptr), std::free);
    return readable ? readable.get() : found->second;
  }

private:
  std::mutex mutex_;  // a leaf
  std::map<const void*, std::string> names_;
};

cudaError_t refuse_launch(const char* name, const void* kernel) {
  return call(name, [&] {
    refuse(ViolationKind::forbidden_call,
           "the simulator cannot run device code; queue a stand-in for " +
               immortal<KernelNames>().of(kernel) + " with gpubuf::sim::launch",
           cudaErrorNotSupported);
  });
}

}  // namespace

SIM_EXPORT void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }

SIM_EXPORT void __cudaRegisterFunction(void**, const char* kernel, char*, const char* name, int,
                                       uint3*, uint3*, dim3*, dim3*, int*) {
  immortal<KernelNames>().add(kernel, name);
}

// No device code is loaded, so these have nothing to keep or to release.
SIM_EXPORT void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}
SIM_EXPORT void __cudaRegisterManagedVar(void**, void**, char*, const char*, int, size_t, int,
                                         int) {}
SIM_EXPORT void __cudaRegisterFatBinaryEnd(void**) {}
SIM_EXPORT void __cudaUnregisterFatBinary(void**) {}

// Called when host code first touches a __managed__ variable, whose initial value is device code.
SIM_EXPORT char __cudaInitModule(void**) {
  return call("__cudaInitModule", [] {
           refuse(ViolationKind::forbidden_call, "the simulator has no __managed__ variables",
                  cudaErrorNotSupported);
         }) == cudaSuccess;
}

// <<<>>> pushes its configuration, pops it and launches. A failure of either of the first two would
// skip the launch in silence, so they succeed, and the launch is refused whatever it asks for.
SIM_EXPORT unsigned __cudaPushCallConfiguration(dim3, dim3, size_t, cudaStream_t) { return 0; }

SIM_EXPORT cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                                  void* stream) {
  *grid = *block = dim3();
  *shared_bytes = 0;
  *static_cast<cudaStream_t*>(stream) = nullptr;
  return cudaSuccess;
}

// CUDA 13 launches through a handle.
SIM_EXPORT cudaError_t __cudaGetKernel(cudaKernel_t* handle, const void* kernel) {
  *handle = static_cast<cudaKernel_t>(const_cast<void*>(kernel));
  return cudaSuccess;
}

// Defines a launch call and its twin for CUDA_API_PER_THREAD_DEFAULT_STREAM.
#define SIM_REFUSED_LAUNCH(name, counted_as, ...)                                        \
  SIM_EXPORT cudaError_t name(__VA_ARGS__) { return refuse_launch(counted_as, kernel); } \
  SIM_EXPORT cudaError_t name##_ptsz(__VA_ARGS__) { return refuse_launch(counted_as, kernel); }

// clang-format off
SIM_REFUSED_LAUNCH(__cudaLaunchKernel, "cudaLaunchKernel",
                   cudaKernel_t kernel, dim3, dim3, void**, size_t, cudaStream_t)
SIM_REFUSED_LAUNCH(cudaLaunchKernel, "cudaLaunchKernel",
                   const void* kernel, dim3, dim3, void**, size_t, cudaStream_t)
SIM_REFUSED_LAUNCH(cudaLaunchCooperativeKernel, "cudaLaunchCooperativeKernel",
                   const void* kernel, dim3, dim3, void**, size_t, cudaStream_t)
SIM_REFUSED_LAUNCH(cudaLaunchKernelExC, "cudaLaunchKernelExC",
                   const cudaLaunchConfig_t*, const void* kernel, void**)
// clang-format on

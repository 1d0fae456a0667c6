// What the code that nvcc generates calls. With these here, the linker takes nothing from the
// static cudart, whose functions would otherwise come before the simulator's.
//
// Registration runs before main, so it takes no part in the simulator's state and is not counted.
#include <cxxabi.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <vector>

#include "sim/call.hpp"

using namespace gpubuf::sim::detail;
using gpubuf::sim::KernelLaunch;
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

// Under the simulator's lock.
auto& stand_ins() { return immortal<std::map<const void*, gpubuf::sim::StandIn>>(); }

// Arguments of <<<>>> may launch kernels of their own.
thread_local std::vector<KernelLaunch> configurations;

KernelLaunch launch_of(const cudaLaunchConfig_t* config) {
  if (config == nullptr) return {};
  return {config->gridDim, config->blockDim, config->dynamicSmemBytes, config->stream};
}

bool is_launchable(const KernelLaunch& how) {
  const size_t threads = size_t{how.block.x} * how.block.y * how.block.z;
  return threads != 0 && threads <= 1024 && how.grid.x != 0 && how.grid.y != 0 && how.grid.z != 0;
}

cudaError_t launch_stand_in(const char* name, const void* kernel, KernelLaunch how,
                            void** arguments, cudaStream_t zero) {
  gpubuf::sim::StandIn stand_in;
  {
    const Lock lock;
    if (const auto found = stand_ins().find(kernel); found != stand_ins().end())
      stand_in = found->second;
  }
  if (how.stream == nullptr) how.stream = zero;
  if (stand_in && is_launchable(how)) return stand_in(how, arguments);
  return call(name, [&] {
    require(!stand_in, cudaErrorInvalidConfiguration);
    refuse(ViolationKind::forbidden_call,
           "the simulator cannot run device code; give " + immortal<KernelNames>().of(kernel) +
               " a gpubuf::sim::stand_in that calls gpubuf::sim::launch",
           cudaErrorNotSupported);
  });
}

}  // namespace

void gpubuf::sim::set_stand_in(const void* kernel, StandIn stand_in) {
  const Lock lock;
  stand_ins()[kernel].swap(stand_in);
}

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
// skip the launch in silence, so they succeed.
SIM_EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                                cudaStream_t stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

SIM_EXPORT cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                                  void* stream) {
  KernelLaunch how;
  if (!configurations.empty()) {
    how = configurations.back();
    configurations.pop_back();
  }
  *grid = how.grid;
  *block = how.block;
  *shared_bytes = how.shared_bytes;
  *static_cast<cudaStream_t*>(stream) = how.stream;
  return cudaSuccess;
}

// CUDA 13 launches through a handle.
SIM_EXPORT cudaError_t __cudaGetKernel(cudaKernel_t* handle, const void* kernel) {
  *handle = static_cast<cudaKernel_t>(const_cast<void*>(kernel));
  return cudaSuccess;
}

// Defines a launch call and its twin for CUDA_API_PER_THREAD_DEFAULT_STREAM.
#define SIM_LAUNCH(name, counted_as, how, ...)                                       \
  SIM_EXPORT cudaError_t name(__VA_ARGS__) {                                         \
    return launch_stand_in(counted_as, kernel, how, arguments, cudaStreamLegacy);    \
  }                                                                                  \
  SIM_EXPORT cudaError_t name##_ptsz(__VA_ARGS__) {                                  \
    return launch_stand_in(counted_as, kernel, how, arguments, cudaStreamPerThread); \
  }
#define SIM_PLAIN_LAUNCH(name, counted_as, Kernel)                                               \
  SIM_LAUNCH(name, counted_as, (KernelLaunch{grid, block, shared_bytes, stream}), Kernel kernel, \
             dim3 grid, dim3 block, void** arguments, size_t shared_bytes, cudaStream_t stream)

// clang-format off
SIM_PLAIN_LAUNCH(__cudaLaunchKernel, "cudaLaunchKernel", cudaKernel_t)
SIM_PLAIN_LAUNCH(cudaLaunchKernel, "cudaLaunchKernel", const void*)
SIM_PLAIN_LAUNCH(cudaLaunchCooperativeKernel, "cudaLaunchCooperativeKernel", const void*)
SIM_LAUNCH(cudaLaunchKernelExC, "cudaLaunchKernelExC", launch_of(config),
           const cudaLaunchConfig_t* config, const void* kernel, void** arguments)
// clang-format on

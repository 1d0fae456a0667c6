#include <stdexcept>

#include "simulator_fixture.hpp"

using namespace simulator_test;

TEST_CASE_METHOD(Simulator, "asking about a device makes no context", "[sim]") {
  int value = 0;
  REQUIRE_CUDA(cudaDeviceGetAttribute(&value, cudaDevAttrMemoryPoolsSupported, other_device));
  REQUIRE_CUDA(cudaDeviceCanAccessPeer(&value, device, other_device));
  CHECK_FALSE(sim::has_context(other_device));

  CUcontext before = nullptr;
  CUresult without_context = CUDA_SUCCESS;
  int followed = -1;
  std::thread([&] {
    cudaGetDevice(&value);
    DRIVER(cuCtxGetCurrent)(&before);
    without_context = DRIVER(cuCtxGetDevice)(&followed);
    CUcontext context = nullptr;
    DRIVER(cuDevicePrimaryCtxRetain)(&context, other_device);
    DRIVER(cuCtxSetCurrent)(context);
    cudaGetDevice(&followed);
  }).join();
  CHECK(value == 0);
  CHECK(before == nullptr);
  CHECK(without_context == CUDA_ERROR_INVALID_CONTEXT);
  CHECK(followed == other_device);
  CHECK(sim::has_context(other_device));
}

TEST_CASE_METHOD(Simulator, "a reset ends the context and spares pool memory", "[sim]") {
  CUcontext context = nullptr;
  unsigned long long old_id = 0;
  unsigned long long id = 0;
  REQUIRE_CUDA(DRIVER(cuCtxGetCurrent)(&context));
  REQUIRE_CUDA(DRIVER(cuCtxGetId)(context, &old_id));
  auto* const plain = device_memory(16);
  auto* const pooled = pool_memory(2 * mib, a);
  pinned_int(0);
  REQUIRE_CUDA(cudaMemsetAsync(pooled, 4, 16, a));
  REQUIRE_CUDA(cudaDeviceReset());
  CHECK(sim::usage(device) == sim::Usage{.device_bytes = 2 * mib});
  CHECK(DRIVER(cuCtxGetId)(context, &id) == CUDA_ERROR_CONTEXT_IS_DESTROYED);
  CHECK(cudaPeekAtLastError() == cudaSuccess);

  CHECK(read_byte(pooled, nullptr) == 4);
  REQUIRE_CUDA(DRIVER(cuCtxGetId)(context, &id));
  CHECK(id != old_id);
  REQUIRE_CUDA(cudaFree(pooled));
  CHECK(cudaStreamQuery(a) == cudaErrorInvalidResourceHandle);
  CHECK(cudaFree(plain) == cudaErrorInvalidValue);
  CHECK(violations() == Kinds{Kind::dead_handle, Kind::invalid_free});
}

TEST_CASE_METHOD(Simulator, "another device's events and memory need care", "[sim]") {
  auto* const memory = device_memory(16);
  REQUIRE_CUDA(cudaSetDevice(other_device));
  const auto fill = [&] { return sim::launch(nullptr, "fill", {sim::writes(memory, 16)}, {}); };
  CHECK(cudaEventRecord(event, nullptr) == cudaErrorInvalidResourceHandle);
  CHECK(sim::launch(a, "misplaced", {}, {}) == cudaErrorInvalidResourceHandle);
  CHECK(fill() == cudaErrorInvalidValue);
  CHECK(violations() == Kinds(3, Kind::wrong_device));

  REQUIRE_CUDA(cudaMemcpyPeer(device_memory(16), other_device, memory, device, 16));
  REQUIRE_CUDA(cudaDeviceEnablePeerAccess(device, 0));
  REQUIRE_CUDA(fill());
  SECTION("a free does not wait for the peer") {
    REQUIRE_CUDA(cudaFree(memory));
    CHECK(violations() == Kinds{Kind::unordered_access});
  }
  SECTION("unless a stream of its device does") {
    REQUIRE_CUDA(cudaEventCreate(&event));
    order(nullptr, a);
    REQUIRE_CUDA(cudaFree(memory));
    CHECK(violations().empty());
  }
}

TEST_CASE_METHOD(Simulator, "the memory limit gives an error that stays until read", "[sim]") {
  sim::set_memory_limit(device, 10 * mib);
  device_memory(6 * mib);
  void* more = nullptr;
  CHECK(cudaMalloc(&more, 6 * mib) == cudaErrorMemoryAllocation);
  CHECK(cudaMallocAsync(&more, SIZE_MAX, a) == cudaErrorMemoryAllocation);
  std::size_t free = 0;
  std::size_t total = 0;
  REQUIRE_CUDA(cudaMemGetInfo(&free, &total));
  CHECK(free == 4 * mib);
  CHECK(total == 10 * mib);
  CHECK(cudaGetLastError() == cudaErrorMemoryAllocation);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE_METHOD(Simulator, "a missing feature or driver is an error of its own", "[sim]") {
  sim::set_features(device, {false, false, false, false});
  int value = 1;
  void* memory = nullptr;
  REQUIRE_CUDA(DRIVER(cuDeviceGetAttribute)(
      &value, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device));
  CHECK(value == 0);
  CHECK(cudaMallocAsync(&memory, 16, a) == cudaErrorNotSupported);
  CHECK(cudaHostRegister(&value, sizeof value, 0) == cudaErrorNotSupported);
  CHECK(cudaDeviceEnablePeerAccess(other_device, 0) == cudaErrorPeerAccessUnsupported);
  sim::set_driver_present(false);
  CHECK(cudaGetDeviceCount(&value) == cudaErrorInsufficientDriver);
  sim::set_driver_present(true);
  CHECK_THROWS_AS(sim::usage(sim::max_devices), std::invalid_argument);
}

TEST_CASE_METHOD(Simulator, "an injected failure hits one call of one thread", "[sim]") {
  void* memory = nullptr;
  sim::fail_call(2);
  CHECK(cudaStreamQuery(a) == cudaSuccess);
  std::thread([] { cudaSetDevice(device); }).join();
  CHECK(cudaMalloc(&memory, 16) == cudaErrorMemoryAllocation);
  CHECK(sim::usage(device).device_bytes == 0);
  CHECK(cudaMalloc(&memory, 16) == cudaSuccess);
  CHECK(sim::clear_failure().call == "cudaMalloc");

  sim::fail_call(1);
  CHECK(cudaFree(memory) == cudaErrorUnknown);
  sim::fail_call(1, cudaErrorCudartUnloading);
  CHECK(cudaFree(memory) == cudaErrorCudartUnloading);
  sim::fail_call(1);
  CHECK_FALSE(sim::clear_failure().fired);
  CHECK(cudaFree(memory) == cudaSuccess);
}

TEST_CASE_METHOD(Simulator, "a fault drops pending work and wakes waiters", "[sim]") {
  const Hold hold(a);
  bool ran = false;
  static std::atomic<cudaError_t> told;
  told = cudaSuccess;
  REQUIRE_CUDA(sim::launch(a, "dropped", {}, [&] { ran = true; }));
  REQUIRE_CUDA(cudaStreamAddCallback(
      a, [](cudaStream_t, cudaError_t status, void*) { told = status; }, nullptr, 0));
  std::jthread faulting([&] {
    eventually([&] { return hold.entered(); });
    sim::poison_context(device);
  });
  CHECK(cudaStreamSynchronize(a) == cudaErrorIllegalAddress);
  CHECK(cudaFree(nullptr) == cudaErrorIllegalAddress);
  CHECK(eventually([] { return told == cudaErrorIllegalAddress; }));
  REQUIRE_CUDA(cudaDeviceReset());
  CHECK(cudaDeviceSynchronize() == cudaSuccess);
  CHECK_FALSE(ran);
}

TEST_CASE_METHOD(Simulator, "calls are counted, and can be forbidden", "[sim]") {
  const auto queries = sim::call_count("cudaStreamQuery");
  const auto mine = sim::this_thread_call_count();
  sim::forbid_calls(true);
  cudaStreamQuery(a);
  cudaGetLastError();
  sim::forbid_calls(false);
  CHECK(violations() == Kinds{Kind::forbidden_call});
  CHECK(sim::call_count("cudaStreamQuery") == queries + 1);
  CHECK(sim::this_thread_call_count() == mine + 1);
}

TEST_CASE_METHOD(Simulator, "inside_call is true only within the simulator", "[sim]") {
  bool in_kernel = false;
  bool in_host_function = true;
  REQUIRE_CUDA(sim::launch(a, "probe", {}, [&] { in_kernel = sim::inside_call(); }));
  REQUIRE_CUDA(cudaLaunchHostFunc(
      a, [](void* flag) { *static_cast<bool*>(flag) = sim::inside_call(); }, &in_host_function));
  REQUIRE_CUDA(cudaStreamSynchronize(a));
  CHECK(in_kernel);
  CHECK_FALSE(in_host_function);
  CHECK_FALSE(sim::inside_call());
}

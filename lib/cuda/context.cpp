#include "cuda/context.hpp"

#include <algorithm>
#include <array>
#include <gpubuf/detail/current_device.hpp>
#include <stdexcept>

#include "base/text.hpp"
#include "cuda/errors.hpp"

namespace gpubuf::detail {
namespace {

int device_count() {
  int count = 0;
  check(cudaGetDeviceCount(&count), "cudaGetDeviceCount");
  return std::min(count, max_devices);
}

CUdevice driver_device(int device) {
  CUdevice result = 0;
  check(driver().device_get(&result, device), "cuDeviceGet");
  return result;
}

}  // namespace

std::array<std::atomic<Context*>, max_devices> Context::contexts{};
std::atomic<std::uint64_t> Context::dead_count{0};

Context& Context::of(int device) {
  refuse_if_forked();
  const Driver& calls = driver();
  if (device == current_device) check(cudaGetDevice(&device), "cudaGetDevice");
  if (Context* const context = living(device)) return *context;

  if (const int count = device_count(); device < 0 || device >= count) {
    throw std::invalid_argument(
        formatted("gpubuf: there is no device {}; the device count is {}", device, count));
  }
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (Context* const context = living(device)) return *context;
  CUcontext handle = nullptr;
  unsigned long long id = 0;
  const RelaxedCapture relaxed;
  check(calls.primary_retain(&handle, driver_device(device)), "cuDevicePrimaryCtxRetain");
  check(calls.context_id(handle, &id), "cuCtxGetId");
  auto& slot = contexts[static_cast<std::size_t>(device)];
  slot.store(new Context(device, handle, id, slot.load()));
  return *slot.load();
}

Context& Context::of(CUcontext handle) {
  CUdevice device = 0;
  {
    const ContextScope scope(handle);
    check(driver().context_device(&device), "cuCtxGetDevice");
  }
  Context& context = of(static_cast<int>(device));
  if (context.handle() != handle) {
    throw std::invalid_argument(formatted(
        "gpubuf: the stream is not in the primary context of device {}, the only one supported",
        device));
  }
  return context;
}

Context& Context::any() {
  refuse_if_forked();
  CUcontext current = nullptr;
  check(driver().get_current(&current), "cuCtxGetCurrent");
  for (int device = 0, count = current == nullptr ? device_count() : 0; device < count; ++device) {
    unsigned flags = 0;
    int active = 0;
    check(driver().primary_state(driver_device(device), &flags, &active),
          "cuDevicePrimaryCtxGetState");
    if (active != 0) return of(device);
  }
  return of(current_device);
}

std::vector<Context*> Context::all_living() {
  std::vector<Context*> all;
  for (int device = 0; device < max_devices; ++device) {
    if (Context* const context = living(device)) all.push_back(context);
  }
  return all;
}

bool Context::survived(CUresult result) noexcept {
  const bool ended = result == CUDA_SUCCESS || result == CUDA_ERROR_CONTEXT_IS_DESTROYED ||
                     result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_DEINITIALIZED;
  if (ended && !dead_.exchange(true)) ++dead_count;
  return !known_dead();
}

void Context::throw_dead() const {
  throw CudaError(cudaErrorContextIsDestroyed, "cuCtxGetId",
                  formatted("device {} was reset after this stream, buffer or pool was made; "
                            "destroy it and make a new one",
                            device_));
}

cudaEvent_t Context::take_event() {
  {
    const std::lock_guard lock(mutex_);
    if (!spare_events_.empty()) {
      cudaEvent_t event = spare_events_.back();
      spare_events_.pop_back();
      return event;
    }
    // Room for every event, so that giving one back cannot fail.
    if (spare_events_.capacity() <= events_made_) spare_events_.reserve(2 * events_made_ + 16);
    ++events_made_;
  }
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  return event;
}

void Context::give_event(cudaEvent_t event) noexcept {
  const std::lock_guard lock(mutex_);
  spare_events_.push_back(event);
}

cudaStream_t Context::service_stream() {
  const std::lock_guard lock(mutex_);
  if (service_stream_ == nullptr) {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    service_stream_ = stream;
  }
  return service_stream_;
}

void Context::barrier() {
  // Unregistering waits for every stream, destroyed ones too, and needs no device memory.
  constexpr std::size_t page = 4096;
  alignas(page) static std::array<std::byte, page> memory;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (consume_error(cudaHostRegister(memory.data(), page, cudaHostRegisterDefault)) ==
      cudaSuccess) {
    retry_or_report([] { check(cudaHostUnregister(memory.data()), "cudaHostUnregister"); });
    return;
  }
  void* token = nullptr;
  check(cudaMalloc(&token, 1), "cudaMalloc");
  check(cudaFree(token), "cudaFree");
}

int Context::attribute(cudaDeviceAttr which) const {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device_), "cudaDeviceGetAttribute");
  return value;
}

void ContextScope::enter(CUcontext context) {
  check(driver().set_current(context), "cuCtxSetCurrent");
  switched_ = true;
}

void ContextScope::leave() noexcept {
  retry_or_report([&] { check(driver().set_current(previous_), "cuCtxSetCurrent"); });
}

}  // namespace gpubuf::detail

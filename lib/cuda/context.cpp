#include "cuda/context.hpp"

#include <gpubuf/detail/current_device.hpp>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "cuda/kernels.hpp"

namespace gpubuf::detail {
namespace {

CUdevice driver_device(int device) {
  CUdevice result = 0;
  check(driver().device_get(&result, device), "cuDeviceGet");
  return result;
}

bool has_context(int device) {
  unsigned flags = 0;
  int active = 0;
  check(driver().primary_state(driver_device(device), &flags, &active),
        "cuDevicePrimaryCtxGetState");
  return active != 0;
}

// Needs no device memory. False if the page cannot be registered.
bool wait_by_unregistering() {
  alignas(small_page_bytes) static std::array<std::byte, small_page_bytes> page;
  static Mutex<LockRank::driver> mutex;
  const std::lock_guard lock(mutex);
  const cudaError_t result =
      consume_error(cudaHostRegister(page.data(), page.size(), cudaHostRegisterDefault));
  // It is still registered if the last wait failed.
  if (result != cudaSuccess && result != cudaErrorHostMemoryAlreadyRegistered) return false;
  check(cudaHostUnregister(page.data()), "cudaHostUnregister");
  return true;
}

void wait_by_freeing() {
  void* token = nullptr;
  if (check_allocation(cudaMalloc(&token, 1), "cudaMalloc", 1)) {
    return check(cudaFree(token), "cudaFree");
  }
  check(cudaMallocHost(&token, 1), "cudaMallocHost");
  check(cudaFreeHost(token), "cudaFreeHost");
}

}  // namespace

int device_count() {
  int count = 0;
  check(cudaGetDeviceCount(&count), "cudaGetDeviceCount");
  return std::min(count, max_devices);
}

bool has_attribute(int device, int attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, static_cast<cudaDeviceAttr>(attribute), device),
        "cudaDeviceGetAttribute");
  return value != 0;
}

int current_device_number() {
  int device = 0;
  check(cudaGetDevice(&device), "cudaGetDevice");
  return device;
}

DeviceTraits traits_of(int device) {
  const auto has = [&](int attribute) { return has_attribute(device, attribute); };
  return {.maps_memory = has(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
          .offers_rdma = has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED),
          .registers_memory = has(cudaDevAttrHostRegisterSupported) &&
                              has(cudaDevAttrCanUseHostPointerForRegisteredMem),
          .uses_host_page_tables = has(cudaDevAttrPageableMemoryAccessUsesHostPageTables)};
}

std::array<std::atomic<Context*>, max_devices> Context::contexts{};
std::atomic<std::uint64_t> Context::dead_count{0};

Context::Context(int device, CUcontext handle, const Context* previous)
    : device_(device), handle_(handle), previous_(previous), traits_(traits_of(device)) {
  check(driver().context_id(handle, &id_), "cuCtxGetId");
  // CUDA loads a kernel on demand, and its first launch then waits for all that is running. A
  // kernel that cannot be loaded is no reason to refuse the device: its launch will say so.
  consume_error(load_kernels());
}

Context& Context::of(int device) {
  refuse_if_forked();
  const Driver& calls = driver();
  if (device == current_device) device = current_device_number();
  if (Context* const context = living(device)) return *context;

  if (const int count = device_count(); device < 0 || device >= count) {
    refuse("there is no device {}; the device count is {}", device, count);
  }
  static Mutex<LockRank::driver> mutex;
  const std::lock_guard lock(mutex);
  if (Context* const context = living(device)) return *context;
  CUcontext handle = nullptr;
  const RelaxedCapture relaxed;
  check(calls.primary_retain(&handle, driver_device(device)), "cuDevicePrimaryCtxRetain");
  const ContextScope scope(handle);
  auto& slot = contexts[static_cast<std::size_t>(device)];
  slot.store(new Context(device, handle, slot.load()));
  return *slot.load();
}

Context& Context::of(CUcontext handle) {
  CUdevice device = 0;
  {
    const ContextScope scope(handle);
    check(driver().context_device(&device), "cuCtxGetDevice");
  }
  Context& context = of(static_cast<int>(device));
  refuse_if(context.handle() != handle,
            "the stream is not in the primary context of device {}, the only one supported; stream "
            "0 belongs to whichever context is current",
            device);
  return context;
}

Context& Context::current() {
  refuse_if_forked();
  CUcontext handle = nullptr;
  check(driver().get_current(&handle), "cuCtxGetCurrent");
  Context& context = of(current_device);
  return handle == nullptr || handle == context.handle() ? context : of(handle);
}

Context& Context::any() {
  refuse_if_forked();
  CUcontext current = nullptr;
  check(driver().get_current(&current), "cuCtxGetCurrent");
  for (int device = 0, count = current == nullptr ? device_count() : 0; device < count; ++device) {
    if (has_context(device)) return of(device);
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

Context::Status Context::status_after(CUresult result) noexcept {
  if (result == CUDA_ERROR_NOT_PERMITTED) return Status::in_callback;
  const bool ended = result == CUDA_SUCCESS || result == CUDA_ERROR_CONTEXT_IS_DESTROYED ||
                     result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_DEINITIALIZED;
  if (ended && !dead_.exchange(true)) ++dead_count;
  return known_dead() ? Status::dead : Status::usable;
}

void Context::throw_dead() const {
  give_way_to_exit();
  throw CudaError(cudaErrorContextIsDestroyed, "cuCtxGetId",
                  formatted("device {} was reset after this stream, buffer or pool was made; "
                            "destroy it and make a new one",
                            device_));
}

cudaEvent_t Context::take_event() {
  {
    const std::lock_guard lock(events_mutex_);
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
  const std::lock_guard lock(events_mutex_);
  spare_events_.push_back(event);
}

cudaStream_t Context::own_stream(cudaStream_t& stream, unsigned flags) {
  const std::lock_guard lock(service_mutex_);
  if (stream == nullptr) {
    cudaStream_t made = nullptr;
    check(cudaStreamCreateWithFlags(&made, flags), "cudaStreamCreateWithFlags");
    stream = made;
  }
  return stream;
}

void Context::barrier() {
  // Either waits for every stream, destroyed ones too.
  if (anchors_.load() != 0 || traits_.uses_host_page_tables || !wait_by_unregistering())
    wait_by_freeing();
}

void Context::await_device() {
  if (!alive()) return;
  const CallScope scope(*this);
  barrier();
}

void* Context::drop_anchor() {
  void* anchor = nullptr;
  if (check_allocation(cudaMalloc(&anchor, 1), "cudaMalloc", 1)) ++anchors_;
  return anchor;
}

void Context::lift_anchor(void* anchor) noexcept {
  if (anchor == nullptr || !alive()) return;
  --anchors_;
  clean_up([&] { check(cudaFree(anchor), "cudaFree"); });
}

void barrier_on_all_devices() {
  for (int device = 0, count = device_count(); device < count; ++device) {
    unless_faulted([&] {
      if (has_context(device)) Context::of(device).await_device();
    });
  }
}

void ContextScope::set(CUcontext context) {
  check(driver().set_current(context), "cuCtxSetCurrent");
}

}  // namespace gpubuf::detail

// The driver's device and context functions.
#include "sim/api/driver.hpp"
#include "sim/device.hpp"

namespace gpubuf::sim::detail {
namespace {

constexpr std::uintptr_t first_context = 0x1000;
constexpr std::uintptr_t context_stride = 32;

int device_of_context(CUcontext context) {
  for (int device = 0; device < max_devices; ++device) {
    if (context == context_handle(device) || context == context_handle(device, true)) return device;
  }
  fail(cudaErrorDeviceUninitialized);
}

CUresult device_get(CUdevice* device, int ordinal) {
  return driver_call("cuDeviceGet", [&] { output(device) = checked_device(ordinal); });
}

CUresult device_get_attribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return driver_call("cuDeviceGetAttribute",
                     [&] { output(value) = device_attribute(attribute, device); });
}

CUresult primary_context_retain(CUcontext* context, CUdevice device) {
  return driver_call("cuDevicePrimaryCtxRetain", [&] {
    auto& result = output(context);
    make_context(device);
    result = context_handle(device);
  });
}

CUresult primary_context_get_state(CUdevice device, unsigned* flags, int* active) {
  return driver_call("cuDevicePrimaryCtxGetState", [&] {
    output(active) = device_at(checked_device(device)).context_id != 0;
    output(flags) = 0;
  });
}

CUresult context_get_current(CUcontext* context) {
  return driver_call("cuCtxGetCurrent", [&] {
    const int device = this_thread().context;
    output(context) =
        device == no_context ? nullptr : context_handle(device, this_thread().in_other_context);
  });
}

CUresult context_set_current(CUcontext context) {
  return driver_call("cuCtxSetCurrent", [&] {
    auto& thread = this_thread();
    thread.context = context == nullptr ? no_context : device_of_context(context);
    thread.in_other_context = context != nullptr && context != context_handle(thread.context);
  });
}

CUresult context_get_device(CUdevice* device) {
  return driver_call("cuCtxGetDevice", [&] { output(device) = require_context(); });
}

CUresult context_get_id(CUcontext context, unsigned long long* id) {
  return driver_call("cuCtxGetId", [&] {
    const int device = context == nullptr ? require_context() : device_of_context(context);
    require(device_at(device).context_id != 0, cudaErrorContextIsDestroyed);
    output(id) = device_at(device).context_id;
  });
}

}  // namespace

CUcontext context_handle(int device, bool other) {
  return reinterpret_cast<CUcontext>(first_context + (other ? context_stride / 2 : 0) +
                                     context_stride * static_cast<std::uintptr_t>(device));
}

std::vector<EntryPoint> context_entry_points() {
  return {SIM_ENTRY_POINT(cuDeviceGet, device_get),
          SIM_ENTRY_POINT(cuDeviceGetAttribute, device_get_attribute),
          SIM_ENTRY_POINT(cuDevicePrimaryCtxRetain, primary_context_retain),
          SIM_ENTRY_POINT(cuDevicePrimaryCtxGetState, primary_context_get_state),
          SIM_ENTRY_POINT(cuCtxGetCurrent, context_get_current),
          SIM_ENTRY_POINT(cuCtxSetCurrent, context_set_current),
          SIM_ENTRY_POINT(cuCtxGetDevice, context_get_device),
          SIM_ENTRY_POINT(cuCtxGetId, context_get_id)};
}

}  // namespace gpubuf::sim::detail

// The runtime's stream and event calls.
#include <algorithm>

#include "sim/capture.hpp"
#include "sim/event.hpp"
#include "sim/memory/pool.hpp"

using namespace gpubuf::sim::detail;

namespace {

cudaError_t make_stream(const char* name, cudaStream_t* stream, unsigned flags, int priority) {
  return call(name, [&] {
    auto& result = output(stream);
    result = create_stream(flags, std::clamp(priority, greatest_priority, 0));
  });
}

cudaError_t make_event(const char* name, cudaEvent_t* event, unsigned flags) {
  return call(name, [&] {
    constexpr unsigned known =
        cudaEventBlockingSync | cudaEventDisableTiming | cudaEventInterprocess;
    require((flags & ~known) == 0);
    auto& result = output(event);
    result = create_event();
  });
}

StreamPtr find_stream_for_host(cudaStream_t handle) {
  auto stream = touch_stream(handle);
  forbid_on_capturing_stream(*stream);
  if (stream->kind == Stream::Kind::legacy) order_implicitly(*stream);
  forbid_unsafe_call();
  return stream;
}

}  // namespace

SIM_EXPORT cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return make_stream("cudaStreamCreate", stream, cudaStreamDefault, 0);
}

SIM_EXPORT cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return make_stream("cudaStreamCreateWithFlags", stream, flags, 0);
}

SIM_EXPORT cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags,
                                                    int priority) {
  return make_stream("cudaStreamCreateWithPriority", stream, flags, priority);
}

SIM_EXPORT cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return call("cudaStreamDestroy", [&] { destroy_stream(stream); });
}

SIM_EXPORT cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return call("cudaStreamSynchronize", [&] {
    const auto stream = find_stream_for_host(handle);
    synchronize(stream->head, stream->device);
    trim_pools_to_threshold();
  });
}

SIM_EXPORT cudaError_t cudaStreamQuery(cudaStream_t handle) {
  return call("cudaStreamQuery", [&] { return query(find_stream_for_host(handle)->head); });
}

SIM_EXPORT cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return call("cudaStreamWaitEvent", [&] { wait_for_event(stream, event, flags); });
}

SIM_EXPORT cudaError_t cudaStreamGetId(cudaStream_t handle, unsigned long long* id) {
  return call("cudaStreamGetId", [&] {
    const auto stream = find_stream(handle);
    forbid_on_capturing_stream(*stream);
    output(id) = stream->id;
  });
}

#if CUDART_VERSION >= 12080
SIM_EXPORT cudaError_t cudaStreamGetDevice(cudaStream_t handle, int* device) {
  return call("cudaStreamGetDevice", [&] {
    const auto stream = find_stream(handle);
    forbid_on_capturing_stream(*stream);
    output(device) = stream->device;
  });
}
#endif

SIM_EXPORT cudaError_t cudaStreamGetFlags(cudaStream_t handle, unsigned* flags) {
  return call("cudaStreamGetFlags", [&] {
    const bool blocks = find_stream(handle)->kind != Stream::Kind::non_blocking;
    output(flags) = blocks ? cudaStreamDefault : cudaStreamNonBlocking;
  });
}

SIM_EXPORT cudaError_t cudaStreamGetPriority(cudaStream_t handle, int* priority) {
  return call("cudaStreamGetPriority", [&] { output(priority) = find_stream(handle)->priority; });
}

SIM_EXPORT cudaError_t cudaLaunchHostFunc(cudaStream_t handle, cudaHostFn_t function, void* data) {
  return call("cudaLaunchHostFunc", [&] {
    require(function != nullptr);
    dispatch(*find_stream(handle), [=](Stream& lane) {
      append(lane,
             {.host_function = [=](cudaError_t) { function(data); }, .host_can_notice = true});
    });
  });
}

SIM_EXPORT cudaError_t cudaStreamAddCallback(cudaStream_t handle, cudaStreamCallback_t callback,
                                             void* data, unsigned flags) {
  return call("cudaStreamAddCallback", [&] {
    require(callback != nullptr && flags == 0);
    const auto stream = find_stream(handle);
    forbid_on_capturing_stream(*stream);
    order_implicitly(*stream);
    append(*stream, {.host_function = [=](cudaError_t status) { callback(handle, status, data); },
                     .runs_after_error = true,
                     .host_can_notice = true});
  });
}

SIM_EXPORT cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return make_event("cudaEventCreate", event, cudaEventDefault);
}

SIM_EXPORT cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return make_event("cudaEventCreateWithFlags", event, flags);
}

SIM_EXPORT cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return call("cudaEventDestroy", [&] { destroy_event(event); });
}

SIM_EXPORT cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call("cudaEventRecord", [&] { record_event(event, stream, 0); });
}

SIM_EXPORT cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream,
                                                unsigned flags) {
  return call("cudaEventRecordWithFlags", [&] { record_event(event, stream, flags); });
}

SIM_EXPORT cudaError_t cudaEventQuery(cudaEvent_t event) {
  return call("cudaEventQuery", [&] { return query(find_event_for_host(event)->marker); });
}

SIM_EXPORT cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  return call("cudaEventSynchronize", [&] {
    const auto event = find_event_for_host(handle);
    synchronize(event->marker, event->device);
    trim_pools_to_threshold();
  });
}

// The simulator yields no timing.
SIM_EXPORT cudaError_t cudaEventElapsedTime(float*, cudaEvent_t, cudaEvent_t) {
  return call("cudaEventElapsedTime", [] { return cudaErrorNotSupported; });
}

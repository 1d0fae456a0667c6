// The runtime's error calls. They touch no shared state, and are not counted.
#include <algorithm>
#include <array>
#include <utility>

#include "sim/call.hpp"

using namespace gpubuf::sim::detail;

namespace {

struct ErrorText {
  cudaError_t code;
  const char* name;
  const char* description;
};

#define SIM_ERROR(code, description) \
  ErrorText { code, #code, description }

constexpr std::array errors{
    SIM_ERROR(cudaSuccess, "no error"),
    SIM_ERROR(cudaErrorInvalidValue, "invalid argument"),
    SIM_ERROR(cudaErrorMemoryAllocation, "out of memory"),
    SIM_ERROR(cudaErrorInitializationError, "initialization error"),
    SIM_ERROR(cudaErrorCudartUnloading, "driver shutting down"),
    SIM_ERROR(cudaErrorInvalidPitchValue, "invalid pitch argument"),
    SIM_ERROR(cudaErrorInvalidMemcpyDirection, "invalid copy direction"),
    SIM_ERROR(cudaErrorInsufficientDriver, "the CUDA driver is missing or too old"),
    SIM_ERROR(cudaErrorCallRequiresNewerDriver, "the call needs a newer driver"),
    SIM_ERROR(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    SIM_ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
    SIM_ERROR(cudaErrorDeviceUninitialized, "invalid device context"),
    SIM_ERROR(cudaErrorPeerAccessUnsupported, "peer access is not supported"),
    SIM_ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    SIM_ERROR(cudaErrorIllegalState, "not allowed in the present state"),
    SIM_ERROR(cudaErrorSymbolNotFound, "named symbol not found"),
    SIM_ERROR(cudaErrorNotReady, "device not ready"),
    SIM_ERROR(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
    SIM_ERROR(cudaErrorPeerAccessAlreadyEnabled, "peer access is already enabled"),
    SIM_ERROR(cudaErrorPeerAccessNotEnabled, "peer access has not been enabled"),
    SIM_ERROR(cudaErrorContextIsDestroyed, "context is destroyed"),
    SIM_ERROR(cudaErrorHostMemoryAlreadyRegistered, "the memory is already registered"),
    SIM_ERROR(cudaErrorHostMemoryNotRegistered, "the memory is not registered"),
    SIM_ERROR(cudaErrorLaunchFailure, "unspecified launch failure"),
    SIM_ERROR(cudaErrorNotPermitted, "operation not permitted"),
    SIM_ERROR(cudaErrorNotSupported, "operation not supported"),
    SIM_ERROR(cudaErrorStreamCaptureUnsupported, "not permitted while a stream is capturing"),
    SIM_ERROR(cudaErrorStreamCaptureInvalidated, "an earlier error spoiled the capture"),
    SIM_ERROR(cudaErrorStreamCaptureMerge, "two captures would be merged"),
    SIM_ERROR(cudaErrorStreamCaptureUnmatched, "the capture did not begin on this stream"),
    SIM_ERROR(cudaErrorStreamCaptureUnjoined, "the capture has unjoined work"),
    SIM_ERROR(cudaErrorStreamCaptureIsolation, "a capture would depend on work outside it"),
    SIM_ERROR(cudaErrorStreamCaptureImplicit, "the legacy stream would depend on a capture"),
    SIM_ERROR(cudaErrorCapturedEvent, "the event was last recorded in a capture"),
    SIM_ERROR(cudaErrorStreamCaptureWrongThread, "the capture began on another thread"),
    SIM_ERROR(cudaErrorUnknown, "unknown error"),
};

ErrorText text_of(cudaError_t code) {
  const auto entry = std::ranges::find(errors, code, &ErrorText::code);
  if (entry != errors.end()) return *entry;
  return {code, "unrecognized error code", "unrecognized error code"};
}

}  // namespace

SIM_EXPORT cudaError_t cudaGetLastError() {
  return std::exchange(this_thread().last_error, cudaSuccess);
}

SIM_EXPORT cudaError_t cudaPeekAtLastError() { return this_thread().last_error; }

SIM_EXPORT const char* cudaGetErrorName(cudaError_t error) { return text_of(error).name; }

SIM_EXPORT const char* cudaGetErrorString(cudaError_t error) { return text_of(error).description; }

#include "cuda/errors.hpp"

#include <array>

namespace gpubuf {
namespace {

// Newer than CUDA 12.2, whose headers have no name for them.
constexpr auto error_contained = static_cast<cudaError_t>(226);
constexpr auto error_tensor_memory_leak = static_cast<cudaError_t>(721);

constexpr std::array fatal_errors{cudaErrorCudartUnloading,
                                  cudaErrorECCUncorrectable,
                                  error_contained,
                                  cudaErrorIllegalAddress,
                                  cudaErrorLaunchTimeout,
                                  cudaErrorContextIsDestroyed,
                                  cudaErrorAssert,
                                  cudaErrorHardwareStackError,
                                  cudaErrorIllegalInstruction,
                                  cudaErrorMisalignedAddress,
                                  cudaErrorInvalidAddressSpace,
                                  cudaErrorInvalidPc,
                                  cudaErrorLaunchFailure,
                                  error_tensor_memory_leak,
                                  cudaErrorMpsClientTerminated,
                                  cudaErrorExternalDevice};

std::string describe(cudaError_t code, const char* call, const std::string& context) {
  // Not even the names may be asked for in a forked child.
  const std::string cause = detail::forked() ? detail::formatted("error {}", static_cast<int>(code))
                                             : detail::formatted("{} ({})", cudaGetErrorName(code),
                                                                 cudaGetErrorString(code));
  return detail::formatted("gpubuf: {}: {}{}{}", call, cause, context.empty() ? "" : "; ", context);
}

}  // namespace

CudaError::CudaError(cudaError_t code, const char* call, const std::string& context)
    : std::runtime_error(describe(code, call, context)), code_(code), call_(call) {}

CudaError::~CudaError() = default;

OutOfMemory::OutOfMemory(std::size_t requested_bytes, const std::string& message)
    // NOLINTNEXTLINE(bugprone-throw-keyword-missing): that exception only holds the text
    : requested_bytes_(requested_bytes), message_(message) {}

OutOfMemory::~OutOfMemory() = default;

ErrorHandler set_error_handler(ErrorHandler handler) {
  return detail::set_report_handler(std::move(handler));
}

namespace detail {

void throw_cuda(cudaError_t code, const char* call, std::size_t bytes) {
  give_way_to_exit();
  if (code == cudaErrorInsufficientDriver || code == cudaErrorNoDevice) {
    throw CudaError(code, call,
                    "this needs a GPU and an NVIDIA driver as new as the CUDA runtime; to run "
                    "without them, link gpubuf::sim");
  }
  if (code == cudaErrorNotPermitted) {
    throw CudaError(code, call, "inside a CUDA callback, gpubuf objects can only be destroyed");
  }
  throw CudaError(code, call, bytes == 0 ? "" : detail::formatted("{} bytes", bytes));
}

void throw_forked() {
  throw CudaError(cudaErrorInitializationError, "fork",
                  "CUDA cannot be used in a child that was forked after the parent used it; "
                  "exec a new program, or fork first");
}

bool is_fatal(cudaError_t code) noexcept {
  return std::ranges::find(fatal_errors, code) != fatal_errors.end();
}

}  // namespace detail
}  // namespace gpubuf

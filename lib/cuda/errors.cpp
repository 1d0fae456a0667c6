#include "cuda/errors.hpp"

#include <cstdio>
#include <memory>
#include <mutex>
#include <utility>

#include "base/process.hpp"
#include "base/text.hpp"

namespace gpubuf {
namespace {

struct HandlerSlot {
  std::mutex mutex;
  std::shared_ptr<const ErrorHandler> handler;
};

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
  auto next = handler ? std::make_shared<const ErrorHandler>(std::move(handler)) : nullptr;
  auto& slot = detail::immortal<HandlerSlot>();
  {
    const std::lock_guard lock(slot.mutex);
    slot.handler.swap(next);
  }
  return next ? *next : ErrorHandler();
}

namespace detail {

void throw_cuda(cudaError_t code, const char* call, std::size_t bytes) {
  if (code == cudaErrorInsufficientDriver || code == cudaErrorNoDevice) {
    throw CudaError(code, call,
                    "this needs a GPU and an NVIDIA driver as new as the CUDA runtime; to run "
                    "without them, link gpubuf::sim");
  }
  throw CudaError(code, call, bytes == 0 ? "" : detail::formatted("{} bytes", bytes));
}

void throw_forked() {
  throw CudaError(cudaErrorInitializationError, "fork",
                  "CUDA cannot be used in a child that was forked after the parent used it; "
                  "exec a new program, or fork first");
}

bool is_fatal(cudaError_t code) noexcept {
  const int number = code;  // some have no name in CUDA 12
  return number == 4 || number == 214 || number == 226 || number == 700 || number == 702 ||
         number == 709 || number == 710 || (number >= 714 && number <= 719) || number == 721 ||
         number == 810 || number == 911;
}

void report(const std::exception& error) noexcept {
  try {
    auto& slot = immortal<HandlerSlot>();
    std::unique_lock lock(slot.mutex);
    const auto handler = slot.handler;
    lock.unlock();
    if (handler) {
      (*handler)(error);
    } else {
      std::fprintf(stderr, "%s\n", error.what());
    }
  } catch (...) {  // there is nowhere left to send it
  }
}

}  // namespace detail
}  // namespace gpubuf

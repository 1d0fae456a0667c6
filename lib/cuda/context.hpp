// A device's primary context, and the scopes inside which the library calls CUDA.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "base/process.hpp"
#include "cuda/driver.hpp"
#include "cuda/errors.hpp"

namespace gpubuf::detail {

inline constexpr int max_devices = 64;

/// One life of a primary context: cudaDeviceReset ends it, and the next use makes another. Never
/// destroyed, so anything may point to one.
class Context {
public:
  /// Creates the context if need be. Takes `current_device` too.
  static Context& of(int device);
  static Context& of(CUcontext handle);
  /// For memory that belongs to no device: a context that exists already, if there is one.
  static Context& any();

  /// Null if the library has not used the device since its last reset.
  static Context* living(int device) noexcept {
    if (device < 0 || device >= max_devices) return nullptr;
    Context* const context = contexts[static_cast<std::size_t>(device)].load();
    return context != nullptr && context->alive() ? context : nullptr;
  }
  static std::vector<Context*> all_living();

  /// How many contexts have been found dead.
  static std::uint64_t losses() noexcept { return dead_count.load(std::memory_order_relaxed); }

  Context(int device, CUcontext handle, unsigned long long id, const Context* previous) noexcept
      : device_(device), handle_(handle), id_(id), previous_(previous) {}

  [[nodiscard]] int device() const noexcept { return device_; }
  [[nodiscard]] CUcontext handle() const noexcept { return handle_; }

  /// Asks the driver. If not, every handle and pointer that was made in the context is dead.
  bool alive() noexcept {
    unsigned long long id = 0;
    const CUresult result = driver().context_id(handle_, &id);
    return (result == CUDA_SUCCESS && id == id_) || survived(result);
  }
  [[nodiscard]] bool known_dead() const noexcept { return dead_.load(std::memory_order_relaxed); }
  void require_alive() {
    if (!alive()) throw_dead();
  }

  // The rest needs a CallScope on this context.

  cudaEvent_t take_event();
  void give_event(cudaEvent_t event) noexcept;  // makes no CUDA call

  /// A stream of the library's own, which is never captured and never waits for another.
  cudaStream_t service_stream();

  /// Blocks until all that was queued on the device has run. Unlike cudaDeviceSynchronize, it is
  /// harmless to a capture in progress.
  void barrier();

  int attribute(cudaDeviceAttr which) const;

private:
  bool survived(CUresult result) noexcept;
  [[noreturn]] void throw_dead() const;

  static std::array<std::atomic<Context*>, max_devices> contexts;  // the latest of each device
  static std::atomic<std::uint64_t> dead_count;

  const int device_;
  CUcontext const handle_;
  const unsigned long long id_;
  [[maybe_unused]] const Context* const previous_;  // keeps it reachable for leak checkers
  std::atomic<bool> dead_{false};

  alignas(64) std::mutex mutex_;  // a leaf; guards what follows
  std::vector<cudaEvent_t> spare_events_;
  std::size_t events_made_ = 0;
  cudaStream_t service_stream_ = nullptr;
};

/// Makes a context current. It goes through the driver, because putting a fresh thread's device
/// back with cudaSetDevice would create a context on device 0.
class ContextScope {
public:
  explicit ContextScope(CUcontext context) {
    check(driver().get_current(&previous_), "cuCtxGetCurrent");
    if (previous_ != context) enter(context);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    if (switched_) leave();
  }

private:
  void enter(CUcontext context);
  void leave() noexcept;

  CUcontext previous_ = nullptr;
  bool switched_ = false;
};

/// Lets this thread make calls that would otherwise spoil a capture elsewhere in the process.
class RelaxedCapture {
public:
  RelaxedCapture() { exchange(); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() {
    if (mode_ != CU_STREAM_CAPTURE_MODE_RELAXED) retry_or_report([&] { exchange(); });
  }

private:
  void exchange() {
    check(driver().exchange_capture_mode(&mode_), "cuThreadExchangeStreamCaptureMode");
  }

  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Stands around every runtime call that needs a context.
class CallScope {
public:
  explicit CallScope(const Context& context) : context_(context.handle()) {}

private:
  ContextScope context_;
  RelaxedCapture relaxed_;
};

}  // namespace gpubuf::detail

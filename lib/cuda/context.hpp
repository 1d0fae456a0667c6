// A device's primary context, and the scopes inside which the library calls CUDA.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/mutex.hpp"
#include "base/process.hpp"
#include "base/scopes.hpp"
#include "cuda/driver.hpp"
#include "cuda/errors.hpp"

namespace gpubuf::detail {

inline constexpr int max_devices = 64;

/// What sets one kind of machine apart from another.
struct DeviceTraits {
  bool maps_memory;       ///< has virtual memory management
  bool offers_rdma;       ///< on mapped memory; WSL2 says so, and then refuses
  bool registers_memory;  ///< and kernels reach it at its host address, which on WSL2 they do not
  /// As on Grace-Hopper. The device reaches ordinary memory, so registering locks nothing and
  /// unregistering waits for nothing.
  bool uses_host_page_tables;
};

// None creates a context.
int device_count();
/// The runtime numbers its attributes as the driver does, but has no name for some.
bool has_attribute(int device, int attribute);
DeviceTraits traits_of(int device);
int current_device_number();

/// One life of a primary context: cudaDeviceReset ends it, and the next use makes another. Never
/// destroyed, so anything may point to one.
class Context {
public:
  /// Creates the context if need be. Takes `current_device` too.
  static Context& of(int device);
  /// Throws unless it is a primary context.
  static Context& of(CUcontext handle);
  /// The one whose default streams stream 0 names on this thread. Throws unless it is primary.
  static Context& current();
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

  /// Needs a CallScope.
  Context(int device, CUcontext handle, const Context* previous);

  [[nodiscard]] int device() const noexcept { return device_; }
  [[nodiscard]] CUcontext handle() const noexcept { return handle_; }

  [[nodiscard]] const DeviceTraits& traits() const noexcept { return traits_; }

  enum class Status {
    usable,
    dead,  ///< and so is every handle and pointer that was made in it
    /// This thread is in a host function or a user object's destructor. It may make no CUDA call,
    /// and take no lock that is held across one. Only asking is harmless, and tells.
    in_callback,
  };

  /// Asks the driver, which takes no lock for it.
  [[nodiscard]] Status status() noexcept {
    unsigned long long id = 0;
    const CUresult result = driver().context_id(handle_, &id);
    return result == CUDA_SUCCESS && id == id_ ? Status::usable : status_after(result);
  }
  [[nodiscard]] bool alive() noexcept { return status() != Status::dead; }
  [[nodiscard]] bool in_callback() noexcept { return status() == Status::in_callback; }
  /// Whether this thread may call CUDA unasked.
  [[nodiscard]] bool is_usable() noexcept { return running() && status() == Status::usable; }
  [[nodiscard]] bool known_dead() const noexcept { return dead_.load(std::memory_order_relaxed); }
  void require_alive() {
    if (!alive()) throw_dead();
  }

  /// barrier, from any context. Does nothing if the device has been reset.
  void await_device();

  // The rest needs a CallScope on this context.

  cudaEvent_t take_event();
  void give_event(cudaEvent_t event) noexcept;  // makes no CUDA call

  /// A stream of the library's own, which is never captured and never waits for another.
  cudaStream_t service_stream() { return own_stream(service_stream_, cudaStreamNonBlocking); }

  /// Another, whose events come after the legacy stream's work. Unlike an event on that stream,
  /// they wait for no other, and spoil no capture.
  cudaStream_t legacy_follower() { return own_stream(legacy_follower_, cudaStreamDefault); }
  /// Blocks until all that was queued on the device has run. Unlike cudaDeviceSynchronize, it is
  /// harmless to a capture in progress.
  void barrier();
  /// An *anchor* is a live byte from cudaMalloc, which takes 2 MiB. Beside one, a barrier on an
  /// idle device takes 3 us and not 100. Null if there is no room. Lifting it waits for the device.
  [[nodiscard]] void* drop_anchor();
  void lift_anchor(void* anchor) noexcept;

private:
  Status status_after(CUresult result) noexcept;
  [[noreturn]] void throw_dead() const;
  cudaStream_t own_stream(cudaStream_t& stream, unsigned flags);

  static std::array<std::atomic<Context*>, max_devices> contexts;  // the latest of each device
  static std::atomic<std::uint64_t> dead_count;

  const int device_;
  CUcontext const handle_;
  unsigned long long id_ = 0;
  [[maybe_unused]] const Context* const previous_;  // keeps it reachable for leak checkers
  std::atomic<bool> dead_{false};
  std::atomic<int> anchors_{0};
  const DeviceTraits traits_;

  alignas(64) Mutex<LockRank::innermost> events_mutex_;  // guards the next two
  std::vector<cudaEvent_t> spare_events_;
  std::size_t events_made_ = 0;

  Mutex<LockRank::driver> service_mutex_;
  cudaStream_t service_stream_ = nullptr;
  cudaStream_t legacy_follower_ = nullptr;
};

/// Context::barrier on every device that the process has used, through the library or not. Work on
/// a device that has faulted counts as over.
void barrier_on_all_devices();

/// Makes a context current. It goes through the driver, because putting a fresh thread's device
/// back with cudaSetDevice would create a context on device 0.
class ContextScope : Immovable {
public:
  explicit ContextScope(CUcontext context) {
    check(driver().get_current(&previous_), "cuCtxGetCurrent");
    switched_ = previous_ != context;
    if (switched_) set(context);
  }
  ~ContextScope() {
    if (switched_) retry_or_report([&] { set(previous_); });
  }

private:
  static void set(CUcontext context);

  CUcontext previous_ = nullptr;
  bool switched_ = false;
};

/// Lets this thread make calls that would otherwise spoil a capture elsewhere in the process.
class RelaxedCapture : Immovable {
public:
  RelaxedCapture() { exchange(); }
  ~RelaxedCapture() {
    if (mode_ != CU_STREAM_CAPTURE_MODE_RELAXED) retry_or_report([&] { exchange(); });
  }

private:
  void exchange() {
    check(driver().exchange_capture_mode(&mode_), "cuThreadExchangeStreamCaptureMode");
  }

  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Stands around runtime calls that need a context, or that could spoil a capture.
class CallScope {
public:
  explicit CallScope(const Context& context) : context_(context.handle()) {}

private:
  ContextScope context_;
  RelaxedCapture relaxed_;
};

/// A CallScope for giving back mapped memory, which outlives its context and is released without.
class LivingScope {
public:
  explicit LivingScope(Context& context) noexcept {
    if (context.alive()) retry_or_report([&] { scope_.emplace(context); });
  }

private:
  std::optional<CallScope> scope_;
};

}  // namespace gpubuf::detail

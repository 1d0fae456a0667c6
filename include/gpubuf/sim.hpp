// Controls for the simulated CUDA runtime. Only programs that link gpubuf::sim have these.
//
// Every setting may be changed at any time, from any thread. The start-up values come from the
// environment, as in GPUBUF_SIM=devices=2,seed=7.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <gpubuf/detail/layout_tags.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)

namespace gpubuf::sim {

// The machine. A function that takes a device throws std::invalid_argument unless it is in
// [0, max_devices); the device need not be visible yet.

inline constexpr int max_devices = 16;
inline constexpr std::size_t default_memory_limit = std::size_t{16} << 30;

struct Features {
  bool virtual_memory = true;
  bool memory_pools = true;
  bool host_register = true;
  bool peer_access = true;
  bool rdma = true;  ///< mapped memory can be made fit for GPUDirect RDMA
  /// As under WSL2: registered memory has an address of its own on the device, a batch of copies
  /// with such memory faults, and RDMA is offered but then refused.
  bool wsl2 = false;
  /// As on Grace-Hopper: the device reaches ordinary memory, reads a pageable source in stream
  /// order, and is not waited for by cudaHostUnregister.
  bool host_page_tables = false;
  bool shareable_memory = true;  ///< mapped memory can be exported as a file descriptor
  /// Without it, as on Jetson and under WSL2, managed memory cannot be prefetched.
  bool concurrent_managed_access = true;
};

/// 1 at start-up; 0 gives cudaErrorNoDevice. A device that is hidden keeps its state.
void set_device_count(int count);

/// Memory that is already allocated stays, even above the new limit.
void set_memory_limit(int device, std::size_t bytes);

void set_features(int device, Features features);

/// Without a driver, calls fail with cudaErrorInsufficientDriver.
void set_driver_present(bool present);

// Scheduling and checking.

/// With no seed, queued work runs as late as possible. With one, it also runs early, in an order
/// that the seed decides.
void set_seed(std::optional<std::uint64_t> seed);

/// Makes it a violation for two unordered operations to touch the same device bytes, if either
/// writes. Covers the operations queued while it is on. Off at start-up.
void set_race_detection(bool enabled);

/// Makes every CUDA call, on any thread, a violation.
void forbid_calls(bool forbidden);

enum class ViolationKind {
  unordered_access,       ///< unordered with the memory's allocation, free, unmap or unregistering
  use_after_free,         ///< queued after the memory was freed
  out_of_bounds,          ///< past an allocation, or on memory that the device cannot reach
  data_race,              ///< see set_race_detection
  dead_handle,            ///< a destroyed or unknown stream, event, pool or graph
  invalid_free,           ///< a double free, or a pointer that was never allocated
  invalid_copy,           ///< overlapping ranges, or a direction that contradicts the pointers
  wrong_device,           ///< an event of another device, or memory without peer access
  call_in_host_function,  ///< also in a kernel's body or a user object's destructor
  call_after_fork,
  forbidden_call,   ///< see forbid_calls; also the launch of a kernel with no stand-in
  spoiled_capture,  ///< the only kind that the default handler ignores: CUDA defines the result
  other_threads_stream,  ///< see confine_to_this_thread
};

struct Violation {
  ViolationKind kind;
  std::string message;
};

using ViolationHandler = std::function<void(const Violation&)>;

/// Returns the previous handler. An empty one is the default, which prints and aborts.
///
/// The handler runs on the thread that made the offending call, just before that call returns, and
/// must not throw. If it returns, the program goes on and no freed memory is touched.
ViolationHandler set_violation_handler(ViolationHandler handler);

// Failures.

/// Makes the calling thread's nth call from now (1 is the next) fail once, with no effect.
/// cudaSuccess picks the error: out of memory for a call that allocates, else cudaErrorUnknown.
void fail_call(std::uint64_t n, cudaError_t error = cudaSuccess);

struct InjectedFailure {
  bool fired = false;
  std::string_view call;  ///< such as "cudaMalloc"; valid for the rest of the program

  explicit operator bool() const noexcept { return fired; }
};

/// Disarms the calling thread's fail_call and says what became of it.
InjectedFailure clear_failure() noexcept;

/// Makes every call of this name, on any thread, fail from now on. An empty name is all calls, and
/// cudaSuccess ends it.
void fail_every_call(std::string_view name, cudaError_t error);

/// Acts like a kernel that faulted: pending work and host functions are dropped, waiters wake, and
/// calls on the device return cudaErrorIllegalAddress until cudaDeviceReset.
void poison_context(int device);

// What the simulator has no CUDA calls for.

/// Makes a context of `device` other than its primary one current on this thread, as a green
/// context is, until cudaSetDevice. It has default streams of its own, and streams created in it
/// are its.
void enter_other_context(int device);

/// Makes the capture on `stream` that of a conditional node's body. It cannot wait for an outside
/// event, and while it is being captured it can be neither cloned nor instantiated.
void make_conditional_body(cudaStream_t stream);

enum class EarlyPort { launch_completion, programmatic };
/// Like giving `event` to the last launch on a capturing stream, as its launch-completion or
/// programmatic event. What waits for it is ordered after the start of that kernel, and not its
/// end.
void record_early_event(cudaEvent_t event, cudaStream_t stream, EarlyPort port);

/// Makes it a violation for any other thread to record on the stream, make it wait or wait for it.
/// CUDA can crash on that if this thread is beginning or ending a capture there.
void confine_to_this_thread(cudaStream_t stream);

// Observation. Runtime calls, driver calls and launches all count as calls, for fail_call too;
// cudaGetLastError, cudaPeekAtLastError, cudaGetErrorName and cudaGetErrorString do not.

std::uint64_t call_count();

/// The name is the one in the source, with no _v2 or _ptsz. A launch is "cudaLaunchKernel".
std::uint64_t call_count(std::string_view name);

std::uint64_t this_thread_call_count() noexcept;

bool has_context(int device);

struct Usage {
  std::size_t device_bytes = 0;            ///< what counts against the memory limit
  std::size_t reserved_address_bytes = 0;  ///< cuMemAddressReserve by threads on this device
  std::size_t pinned_bytes = 0;            ///< allocated or registered under this device
  std::size_t live_streams = 0;            ///< not counting the default streams
  std::size_t live_events = 0;

  friend bool operator==(const Usage&, const Usage&) = default;
};

Usage usage(int device);

/// True while this thread runs the simulator's own code. A test that replaces operator new to make
/// it fail should let those allocations through.
bool inside_call() noexcept;

// Kernels.

enum class AccessMode { read, write };

struct Access {
  const void* pointer = nullptr;
  std::size_t bytes = 0;
  AccessMode mode = AccessMode::read;
};

inline Access reads(const void* pointer, std::size_t bytes) noexcept {
  return {pointer, bytes, AccessMode::read};
}

inline Access writes(const void* pointer, std::size_t bytes) noexcept {
  return {pointer, bytes, AccessMode::write};
}

/// Stands in for a kernel: it is ordered, captured and checked like one. `accesses` lists the
/// device or pinned memory that `body` touches.
///
/// The body runs later, on any thread, once for each launch of a graph that captured it. It must
/// not block, throw or call CUDA. Stream 0 is the legacy stream.
cudaError_t launch(cudaStream_t stream, std::string_view name, std::vector<Access> accesses,
                   std::function<void()> body);

/// What a kernel was launched with.
struct KernelLaunch {
  dim3 grid;
  dim3 block;
  std::size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};

/// Gets the address of each argument. An empty one removes the stand-in.
using StandIn = std::function<cudaError_t(const KernelLaunch&, void** arguments)>;
void set_stand_in(const void* kernel, StandIn stand_in);

namespace detail {

template <class... Parameters, class Queue, std::size_t... Index>
cudaError_t call_unpacked(const Queue& queue, const KernelLaunch& how,
                          [[maybe_unused]] void** arguments, std::index_sequence<Index...>) {
  return queue(how, *static_cast<const Parameters*>(arguments[Index])...);
}

}  // namespace detail

/// From now on, each launch of `kernel`, by gpubuf::launch, <<<>>> or cudaLaunchKernel, calls
/// `queue(kernel_launch, arguments...)` at once. That queues the work with `launch` above, and
/// returns its result.
template <class... Parameters, class Queue>
void stand_in(void (*kernel)(Parameters...), Queue queue) {
  set_stand_in(reinterpret_cast<const void*>(kernel),
               [queue](const KernelLaunch& how, void** arguments) {
                 return detail::call_unpacked<Parameters...>(
                     queue, how, arguments, std::index_sequence_for<Parameters...>());
               });
}

/// Where a kernel's body finds the bytes behind a device pointer, which the host cannot
/// dereference. Any other pointer comes back unchanged.
void* host_address(const void* pointer) noexcept;

}  // namespace gpubuf::sim

#pragma GCC visibility pop

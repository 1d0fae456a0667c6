#include "sim/call.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <new>
#include <stdexcept>
#include <thread>
#include <utility>

#include "sim/device.hpp"
#include "sim/scheduler.hpp"

namespace gpubuf::sim::detail {
namespace {

static_assert(std::is_trivially_destructible_v<ThreadState>);

struct Gate {
  std::mutex mutex;
  bool configured = false;
  bool used = false;
  bool forked = false;
  std::uint64_t threads = 0;
};

// There is no prepare handler: it would have to be ordered against those of the library above.
// The child only ever reads counters, so a fresh mutex is enough.
void after_fork_in_child() {
  auto& gate = immortal<Gate>();
  new (&gate.mutex) std::mutex;
  gate.forked = gate.used;
}

void default_handler(const Violation& violation) {
  if (violation.kind == ViolationKind::spoiled_capture) return;
  std::fprintf(stderr, "gpubuf::sim: %s\n", violation.message.c_str());
  std::abort();
}

bool starts_with_any(std::string_view name, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

bool takes_driver_lock(std::string_view name) {
  return !starts_with_any(
      name, {"cuCtx", "cuStreamGet", "cuStreamIsCapturing", "cuThread", "cudaGet", "cudaPeek",
             "cudaSetDevice", "cudaStreamIsCapturing", "cudaThread", "cudaEventQuery",
             "cudaStreamQuery", "cudaPointer", "cuPointer"});
}

cudaError_t fitting_error(std::string_view name) {
  const bool allocates =
      starts_with_any(name, {"cudaMalloc", "cudaHostAlloc", "cudaHostRegister", "cuMemAlloc",
                             "cuMemCreate", "cuMemAddressReserve"});
  return allocates ? cudaErrorMemoryAllocation : cudaErrorUnknown;
}

void admit(const char* name, Api api, bool nested) {
  auto& thread = this_thread();
  auto& gate = immortal<Gate>();
  ++thread.calls;
  ++process().calls;
  ++process().calls_by_name[name];
  gate.used = true;

  if (gate.forked) {
    refuse(ViolationKind::call_after_fork, "called in a forked child",
           cudaErrorInitializationError);
  }
  // The driver refuses this one at once, which is how a program can tell where it is.
  require(nested || !thread.in_host_function || std::string_view(name) != "cuCtxGetId",
          cudaErrorNotPermitted);
  if (nested || thread.in_host_function) {
    refuse(ViolationKind::call_in_host_function,
           "called inside a host function, a kernel's body or a user object's destructor",
           cudaErrorNotPermitted);
  }
  if (process().calls_forbidden) {
    report(ViolationKind::forbidden_call, "called while forbid_calls is on");
  }
  if (thread.calls_until_failure != 0 && --thread.calls_until_failure == 0) {
    thread.failed_call = name;
    fail(thread.failure == cudaSuccess ? fitting_error(name) : thread.failure);
  }
  for (const auto& [failing, error] : process().lasting_failures) {
    require(!failing.empty() && failing != name, error);
  }
  if (api == Api::driverless) return;
  require(process().driver_present,
          api == Api::driver ? cudaErrorInitializationError : cudaErrorInsufficientDriver);
  require(device_count() > 0, cudaErrorNoDevice);
  if (api == Api::runtime) require_healthy(bind_context(current_device()));
  if (const int device = thread.context;
      device != no_context && device_at(device).waiting_frees != 0 && takes_driver_lock(name)) {
    DriverLock::await(device);
  }
  stir();
}

}  // namespace

ThreadState& this_thread() noexcept {
  static constinit thread_local ThreadState state;
  return state;
}

Lock::Lock() {
  auto& thread = this_thread();
  if (thread.lock != nullptr) return;
  thread.lock = this;
  auto& gate = immortal<Gate>();
  gate.mutex.lock();
  if (thread.id == 0) thread.id = ++gate.threads;
  if (!std::exchange(gate.configured, true)) {
    pthread_atfork(nullptr, nullptr, after_fork_in_child);
    read_environment();
  }
}

Lock::~Lock() {
  auto& thread = this_thread();
  if (thread.lock != this) return;
  const auto handler = violations_.empty() ? nullptr : process().handler;
  immortal<Gate>().mutex.unlock();
  thread.lock = nullptr;
  for (const auto& violation : violations_) {
    handler ? (*handler)(violation) : default_handler(violation);
  }
}

void sleep_on(std::condition_variable& signal) {
  std::unique_lock held(immortal<Gate>().mutex, std::adopt_lock);
  signal.wait(held);
  held.release();
}

bool sleep_on(std::condition_variable& signal, std::chrono::steady_clock::time_point deadline) {
  std::unique_lock held(immortal<Gate>().mutex, std::adopt_lock);
  const auto status = signal.wait_until(held, deadline);
  held.release();
  return status == std::cv_status::no_timeout;
}

void fail(cudaError_t code) { throw Failure{code}; }

void report(ViolationKind kind, const std::string& message) {
  auto& thread = this_thread();
  thread.lock->violations_.push_back({kind, thread.call + (": " + message)});
}

void refuse(ViolationKind kind, const std::string& message, cudaError_t code) {
  report(kind, message);
  fail(code);
}

std::string hex(std::uintptr_t value) {
  std::array<char, 24> text{};
  std::snprintf(text.data(), text.size(), "0x%" PRIxPTR, value);
  return text.data();
}

std::string describe(std::uintptr_t address, std::size_t bytes) {
  return std::to_string(bytes) + " bytes at " + hex(address);
}

cudaError_t run_call(const char* name, Api api, cudaError_t (*invoke)(void*), void* body) {
  auto& thread = this_thread();
  const bool nested = thread.lock != nullptr;
  cudaError_t result = cudaSuccess;
  {
    const Lock lock;
    const char* const outer = std::exchange(thread.call, name);
    try {
      admit(name, api, nested);
      result = invoke(body);
      wait_for_queue_space();
    } catch (const Failure& failure) {
      result = failure.code;
    } catch (const std::bad_alloc&) {
      result = cudaErrorMemoryAllocation;
    }
    thread.call = outer;
  }
  if (result == cudaErrorNotReady) {
    // A polling loop would otherwise keep the lock from the worker that it is waiting for.
    std::this_thread::yield();
  } else if (result != cudaSuccess && api != Api::driver) {
    thread.last_error = result;
  }
  return result;
}

}  // namespace gpubuf::sim::detail

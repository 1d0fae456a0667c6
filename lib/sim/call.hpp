// What every simulated call goes through: the lock, the counters, failures and violations.
#pragma once

#include <chrono>
#include <concepts>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <gpubuf/sim.hpp>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <vector>

// The library is built with hidden visibility, and programs call these in place of cudart's.
#define SIM_EXPORT extern "C" __attribute__((visibility("default")))

namespace gpubuf::sim::detail {

// State is never destroyed: static destructors make calls, and workers outlive main.
template <std::default_initializable State>
State& immortal() {
  static State* const state = new State();
  return *state;
}

class Lock;

inline constexpr int no_context = -1;

// Trivially destructible, so that it still works after the thread's other thread_locals are gone.
struct ThreadState {
  int device = 0;                 // the runtime's choice while no context is current
  int context = no_context;       // the device whose primary context is current
  bool in_other_context = false;  // of that device, rather than in its primary one
  cudaError_t last_error = cudaSuccess;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
  std::uint64_t id = 0;
  std::uint64_t calls = 0;
  std::uint64_t calls_until_failure = 0;
  cudaError_t failure = cudaSuccess;
  const char* failed_call = nullptr;
  const char* call = "";
  Lock* lock = nullptr;
  bool in_host_function = false;
};

ThreadState& this_thread() noexcept;

struct Process {
  bool driver_present = true;
  bool calls_forbidden = false;
  bool race_detection = false;
  std::shared_ptr<const ViolationHandler> handler;
  std::map<std::string, cudaError_t, std::less<>> lasting_failures;
  std::uint64_t calls = 0;
  std::unordered_map<std::string_view, std::uint64_t> calls_by_name;
};

inline Process& process() { return immortal<Process>(); }

// One lock guards all of the simulator's state, including what destructors touch. It may be nested.
// The outermost one hands violations to the handler after unlocking.
class Lock {
public:
  Lock();
  ~Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

private:
  friend void report(ViolationKind, const std::string&);
  std::vector<Violation> violations_;
};

// These let go of the lock meanwhile, so any handle may be dead afterwards.
void sleep_on(std::condition_variable& signal);
bool sleep_on(std::condition_variable& signal, std::chrono::steady_clock::time_point deadline);

void read_environment();

// Unwinds to the call's boundary, where it becomes the result.
struct Failure {
  cudaError_t code;
};

[[noreturn]] void fail(cudaError_t code);

inline void require(bool condition, cudaError_t code = cudaErrorInvalidValue) {
  if (!condition) fail(code);
}

template <std::copyable Value>
Value& output(Value* pointer) {
  require(pointer != nullptr);
  return *pointer;
}

void report(ViolationKind kind, const std::string& message);

[[noreturn]] void refuse(ViolationKind kind, const std::string& message,
                         cudaError_t code = cudaErrorInvalidValue);

std::string hex(std::uintptr_t value);
std::string describe(std::uintptr_t address, std::size_t bytes);

inline std::uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

inline std::byte* to_pointer(std::uintptr_t address) {
  return reinterpret_cast<std::byte*>(address);
}

enum class Api {
  runtime,      // makes and binds a context if the thread has none
  contextless,  // a runtime call that needs a device but no context
  driverless,   // a runtime call that works with no driver
  driver,       // leaves the last error alone
};

cudaError_t run_call(const char* name, Api api, cudaError_t (*invoke)(void*), void* body);

// `body` returns nothing, or a result that is too common to throw.
template <std::invocable Body>
cudaError_t call(const char* name, Api api, Body body) {
  const auto invoke = [](void* erased) {
    if constexpr (std::is_void_v<std::invoke_result_t<Body>>) {
      (*static_cast<Body*>(erased))();
      return cudaSuccess;
    } else {
      return (*static_cast<Body*>(erased))();
    }
  };
  return run_call(name, api, invoke, &body);
}

template <std::invocable Body>
cudaError_t call(const char* name, Body body) {
  return call(name, Api::runtime, body);
}

}  // namespace gpubuf::sim::detail

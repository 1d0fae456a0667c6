// For tests of the simulator itself, which use the runtime's calls and none of the library.
#pragma once

#include <cuda.h>

#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <chrono>
#include <gpubuf/sim.hpp>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "support/driver.hpp"

#define REQUIRE_CUDA(...) REQUIRE(static_cast<int>(__VA_ARGS__) == 0)

namespace simulator_test {

namespace sim = gpubuf::sim;
using Kind = sim::ViolationKind;
using Kinds = std::vector<Kind>;

inline constexpr std::size_t mib = std::size_t{1} << 20;

template <std::predicate Condition>
bool eventually(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return true;
}

// Gives a test two devices that nothing else in the process uses, and resets them afterwards.
class Simulator {
public:
  static constexpr int device = sim::max_devices - 1;
  static constexpr int other_device = sim::max_devices - 2;

  Simulator() {
    cudaGetDeviceCount(&device_count_);
    DRIVER(cuCtxGetCurrent)(&context_);
    cudaGetDevice(&device_);
    sim::set_device_count(sim::max_devices);
    sim::set_seed(std::nullopt);
    handler_ = sim::set_violation_handler([this](const sim::Violation& violation) {
      const std::scoped_lock lock(mutex_);
      seen_.push_back(violation.kind);
      last_message = violation.message;
    });
    cudaSetDevice(device);
    cudaStreamCreateWithFlags(&a, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&b, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  }

  ~Simulator() {
    INFO(last_message);
    CHECK(violations().empty());
    sim::set_seed(std::nullopt);
    sim::set_race_detection(false);
    for (const int used : {device, other_device}) {
      sim::set_features(used, {});
      sim::set_memory_limit(used, sim::default_memory_limit);
      cudaSetDevice(used);
      cudaDeviceSynchronize();
      cudaDeviceReset();
    }
    if (context_ != nullptr) cudaSetDevice(device_);
    DRIVER(cuCtxSetCurrent)(context_);
    cudaGetLastError();
    sim::set_violation_handler(handler_);
    sim::set_device_count(device_count_);
  }

  // Those since the last look. Any that a test does not look at fail it.
  Kinds violations() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(seen_, {});
  }

  static std::byte* device_memory(std::size_t bytes) {
    void* pointer = nullptr;
    REQUIRE_CUDA(cudaMalloc(&pointer, bytes));
    return static_cast<std::byte*>(pointer);
  }

  static std::byte* pool_memory(std::size_t bytes, cudaStream_t stream) {
    void* pointer = nullptr;
    REQUIRE_CUDA(cudaMallocAsync(&pointer, bytes, stream));
    return static_cast<std::byte*>(pointer);
  }

  static int* pinned_int(int value) {
    void* pointer = nullptr;
    REQUIRE_CUDA(cudaMallocHost(&pointer, sizeof(int)));
    return new (pointer) int(value);
  }

  static cudaError_t copy(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
    return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
  }

  static int read_byte(const void* pointer, cudaStream_t stream) {
    unsigned char byte = 0;
    REQUIRE_CUDA(copy(&byte, pointer, 1, stream));
    return byte;
  }

  void order(cudaStream_t first, cudaStream_t then) const {
    REQUIRE_CUDA(cudaEventRecord(event, first));
    REQUIRE_CUDA(cudaStreamWaitEvent(then, event));
  }

  cudaStream_t a = nullptr;
  cudaStream_t b = nullptr;
  cudaEvent_t event = nullptr;
  std::string last_message;

private:
  int device_count_ = 0;
  int device_ = 0;
  CUcontext context_ = nullptr;
  sim::ViolationHandler handler_;
  std::mutex mutex_;
  Kinds seen_;
};

// Blocks a stream until it is released or destroyed.
class Hold {
public:
  explicit Hold(cudaStream_t stream) {
    const auto wait = [](void* data) {
      const std::unique_ptr<Shared> state(static_cast<Shared*>(data));
      (*state)->entered = true;
      (*state)->released.wait(false);
    };
    REQUIRE_CUDA(cudaLaunchHostFunc(stream, wait, new Shared(state_)));
  }
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold() { release(); }

  bool entered() const { return state_->entered; }

  void release() {
    state_->released = true;
    state_->released.notify_all();
  }

private:
  struct State {
    std::atomic<bool> entered;
    std::atomic<bool> released;
  };
  using Shared = std::shared_ptr<State>;

  Shared state_ = std::make_shared<State>();
};

}  // namespace simulator_test

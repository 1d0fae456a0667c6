#include <atomic>
#include <mutex>

#include "support/hold.hpp"
#include "support/runtime.hpp"

namespace gpubuf::test {

namespace {

constexpr unsigned long long time_out_ns = 5'000'000'000;

struct Flags {
  int released;
  int timed_out;
};

__device__ unsigned long long now_ns() {
  unsigned long long time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void spin(volatile Flags* flags) {
  const unsigned long long deadline = now_ns() + time_out_ns;
  while (flags->released == 0) {
    if (now_ns() > deadline) {
      flags->timed_out = 1;
      __threadfence_system();
      return;
    }
  }
}

// Never freed or reused: cudaFreeHost waits for the device, and a kernel may outlive its Hold.
Flags* fresh_flags() {
  constexpr std::size_t per_block = 4096;
  static std::mutex mutex;
  static Flags* block = nullptr;
  static std::size_t used = per_block;

  const std::scoped_lock lock(mutex);
  if (used == per_block) {
    check_cuda(cudaHostAlloc(reinterpret_cast<void**>(&block), per_block * sizeof(Flags),
                             cudaHostAllocMapped | cudaHostAllocPortable));
    used = 0;
  }
  block[used] = {0, 0};
  return &block[used++];
}

}  // namespace

struct Hold::State {
  Flags* flags = fresh_flags();
};

Hold::Hold(cudaStream_t stream) : state_(std::make_shared<State>()) {
  void* arguments[] = {&state_->flags};
  check_cuda(cudaLaunchKernel(reinterpret_cast<const void*>(spin), dim3(1), dim3(1), arguments, 0,
                              stream));
}

void Hold::release() noexcept { std::atomic_ref<int>(state_->flags->released).store(1); }

bool Hold::timed_out() const noexcept {
  return std::atomic_ref<int>(state_->flags->timed_out).load() != 0;
}

}  // namespace gpubuf::test

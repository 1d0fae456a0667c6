// Turning CUDA's codes into exceptions.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <concepts>
#include <cstddef>
#include <gpubuf/error.hpp>

#include "base/lock_rank.hpp"
#include "base/process.hpp"
#include "base/report.hpp"
#include "base/text.hpp"

namespace gpubuf::detail {

/// Takes a failure of ours out of the thread's last-error slot, where the program would find it.
inline cudaError_t consume_error(cudaError_t code) noexcept {
  assert_may_call_cuda();
  if (code != cudaSuccess && code != cudaErrorNotReady) cudaGetLastError();
  return code;
}

/// The two enumerations share their numbers.
inline cudaError_t consume_error(CUresult code) noexcept { return static_cast<cudaError_t>(code); }

/// `bytes` goes into the message unless it is 0.
[[noreturn]] void throw_cuda(cudaError_t code, const char* call, std::size_t bytes);

template <class Code>
void check(Code code, const char* call, std::size_t bytes = 0) {
  assert_may_call_cuda();
  if (code != Code{}) [[unlikely]] {
    throw_cuda(consume_error(code), call, bytes);
  }
}

/// Like check, but false if memory ran out.
template <class Code>
[[nodiscard]] bool check_allocation(Code code, const char* call, std::size_t bytes) {
  const cudaError_t error = consume_error(code);
  if (error == cudaErrorMemoryAllocation) return give_way_to_exit(), false;  // exit frees nothing
  if (error != cudaSuccess) throw_cuda(error, call, bytes);
  return true;
}

[[noreturn]] void throw_forked();

inline void refuse_if_forked() {
  if (forked()) throw_forked();
}

/// After one of these the device runs nothing more for this process.
[[nodiscard]] bool is_fatal(cudaError_t code) noexcept;

/// For a step whose purpose a fault meets just as well, such as waiting for work to end.
template <std::invocable Step>
void unless_faulted(Step&& step) {
  try {
    step();
  } catch (const CudaError& error) {
    if (!is_fatal(error.code())) throw;
  }
}

/// retry_or_report for such a step.
template <std::invocable Step>
bool clean_up(Step&& step) noexcept {
  return retry_or_report([&] { unless_faulted(step); });
}

// Calls that many layers make.

inline void queue_memcpy(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "cudaMemcpyAsync", bytes);
}

inline void queue_memset(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  check(cudaMemsetAsync(to, value, bytes, stream), "cudaMemsetAsync", bytes);
}

inline void await_stream(cudaStream_t stream) {
  check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
}

}  // namespace gpubuf::detail

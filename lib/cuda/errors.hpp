// Turning CUDA's codes into exceptions.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <concepts>
#include <cstddef>
#include <exception>
#include <gpubuf/error.hpp>
#include <string>

#include "base/lock_rank.hpp"
#include "base/process.hpp"
#include "base/report.hpp"

namespace gpubuf::detail {

/// Takes a failure of ours out of the thread's last-error slot, where the program would find it.
inline cudaError_t consume_error(cudaError_t code) noexcept {
  assert_may_call_cuda();
  if (code != cudaSuccess && code != cudaErrorNotReady) cudaGetLastError();
  return code;
}

/// The two enumerations share their numbers.
inline cudaError_t consume_error(CUresult code) noexcept { return static_cast<cudaError_t>(code); }

template <class Code>
concept CudaCode = std::same_as<Code, cudaError_t> || std::same_as<Code, CUresult>;

/// `bytes` goes into the message unless it is 0.
[[noreturn]] void throw_cuda(cudaError_t code, const char* call, std::size_t bytes);

template <CudaCode Code>
void check(Code code, const char* call, std::size_t bytes = 0) {
  assert_may_call_cuda();
  if (code != Code{}) [[unlikely]] {
    throw_cuda(consume_error(code), call, bytes);
  }
}

/// Like check, but false if memory ran out.
template <CudaCode Code>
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

}  // namespace gpubuf::detail

// Turning CUDA's codes into exceptions, and exceptions into reports.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <concepts>
#include <cstddef>
#include <exception>
#include <gpubuf/error.hpp>
#include <string>

#include "base/process.hpp"

namespace gpubuf::detail {

/// Takes a failure of ours out of the thread's last-error slot, where the program would find it.
inline cudaError_t consume_error(cudaError_t code) noexcept {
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
  if (code != Code{}) [[unlikely]] {
    throw_cuda(consume_error(code), call, bytes);
  }
}

/// Like check, but false if memory ran out.
template <CudaCode Code>
bool check_allocation(Code code, const char* call, std::size_t bytes) {
  const cudaError_t error = consume_error(code);
  if (error == cudaErrorMemoryAllocation) return false;
  if (error != cudaSuccess) throw_cuda(error, call, bytes);
  return true;
}

[[noreturn]] void throw_forked();

inline void refuse_if_forked() {
  if (forked()) throw_forked();
}

/// After one of these the device runs nothing more for this process.
bool is_fatal(cudaError_t code) noexcept;

void report(const std::exception& error) noexcept;

/// For code that cannot throw. Runs a repeatable step, reports its failure and tries once more;
/// if that fails too, the caller must leak what the step would have freed.
template <std::invocable Step>
bool retry_or_report(Step&& step) noexcept {
  for (const bool first : {true, false}) {
    try {
      step();
      return true;
    } catch (const std::exception& error) {
      if (first) report(error);
    }
  }
  return false;
}

}  // namespace gpubuf::detail

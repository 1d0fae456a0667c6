// The library's own exceptions, and where the errors of destructors go.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <exception>
#include <functional>
#include <new>
#include <stdexcept>
#include <string>

#pragma GCC visibility push(default)

namespace gpubuf {

/// A CUDA call failed. what() names the call, the cause and the sizes involved.
class CudaError : public std::runtime_error {
public:
  /// `call` must have static storage.
  CudaError(cudaError_t code, const char* call, const std::string& context = {});
  ~CudaError() override;

  [[nodiscard]] cudaError_t code() const noexcept { return code_; }
  [[nodiscard]] const char* call() const noexcept { return call_; }

private:
  cudaError_t code_;
  const char* call_;
};

/// Device or pinned memory ran out, even after the library gave up what it held idle. From a
/// pool, what() goes on for several lines, with who holds the memory.
class OutOfMemory : public std::bad_alloc {
public:
  OutOfMemory(std::size_t requested_bytes, const std::string& message);
  ~OutOfMemory() override;

  [[nodiscard]] const char* what() const noexcept override { return message_.what(); }
  [[nodiscard]] std::size_t requested_bytes() const noexcept { return requested_bytes_; }

private:
  std::size_t requested_bytes_;
  std::runtime_error message_;  // a string that copies without throwing
};

using ErrorHandler = std::function<void(const std::exception&)>;

/// Sets what receives the errors that cannot be thrown, and returns the previous handler. An empty
/// one is the default, which prints to stderr. It may run on any thread; what it throws is dropped.
ErrorHandler set_error_handler(ErrorHandler handler);

}  // namespace gpubuf

#pragma GCC visibility pop

// Letting other Python threads run.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <concepts>

namespace gpubuf::python {

/// Releases the global interpreter lock while it lives.
class WithoutGil {
public:
  WithoutGil() noexcept = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { acquire(); }

  /// For a callback on the same thread.
  template <std::invocable Body>
  void with_gil(Body body) {
    acquire();
    try {
      body();
    } catch (const std::exception&) {
      thread_ = PyEval_SaveThread();
      throw;
    }
    thread_ = PyEval_SaveThread();
  }

private:
  // Before 3.14, Python ends a daemon thread that asks for the lock during exit by unwinding its
  // stack, which would abort the process. The thread sleeps until the process ends instead.
  void acquire() noexcept {
    try {
      PyEval_RestoreThread(thread_);
    } catch (...) {
      for (;;) pause();
    }
  }

  PyThreadState* thread_ = PyEval_SaveThread();
};

}  // namespace gpubuf::python

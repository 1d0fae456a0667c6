// The parts of the module gpubuf._core. gpubuf/_core.pyi declares what they add.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <concepts>

#include "base/bytes.hpp"
#include "base/scopes.hpp"
#include "base/text.hpp"

namespace gpubuf::python {

namespace nb = nanobind;
using namespace detail;
using namespace nb::literals;

void bind_pool(nb::module_& module);
void bind_arrays(nb::module_& module);
void bind_allocators(nb::module_& module);
void bind_tensor_files(nb::module_& module);

/// Releases the global interpreter lock while it lives, so that other Python threads run.
class WithoutGil : Immovable {
public:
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

using Unlocked = nb::call_guard<WithoutGil>;

/// A path or a label in it need not be UTF-8.
inline nb::object decoded(std::string_view text, const char* errors = "backslashreplace") {
  return nb::bytes(text.data(), text.size()).attr("decode")("utf-8", errors);
}

}  // namespace gpubuf::python

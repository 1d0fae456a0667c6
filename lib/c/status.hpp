// Turning exceptions into the statuses of the C interface.
#pragma once

#include <gpubuf/gpubuf.h>

#include <concepts>

namespace gpubuf::detail {

/// In a catch block: makes its exception this thread's last error. Allocates nothing.
gpubuf_status note_failure(const char* function) noexcept;

/// The whole body of a C function.
template <std::invocable Body>
gpubuf_status status_of(Body body, const char* function = __builtin_FUNCTION()) noexcept {
  try {
    body();
    return GPUBUF_OK;
  } catch (...) {
    return note_failure(function);
  }
}

}  // namespace gpubuf::detail

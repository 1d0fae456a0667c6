// The streams that the Python package works on.
#pragma once

#include <cstdint>
#include <gpubuf/stream.hpp>

namespace gpubuf::python {

/// The calling thread's own, so that threads do not wait for each other's copies. It is never
/// captured, and no call leaves work on it.
[[nodiscard]] Stream own_stream(int device);

/// For the number that Python libraries give a stream. 0, 1 and 2 are `device`'s default streams.
[[nodiscard]] Stream stream_numbered(std::uintptr_t number, int device);
[[nodiscard]] std::uintptr_t number_of(const Stream& stream) noexcept;

/// Blocks until all that is queued on the device has run. It is harmless to a graph capture.
void wait_for_device(int device);

}  // namespace gpubuf::python

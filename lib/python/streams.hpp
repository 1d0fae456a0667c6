// The streams that the Python package works on.
#pragma once

#include <bit>
#include <cstdint>
#include <gpubuf/stream.hpp>
#include <map>

#include "cuda/context.hpp"

namespace gpubuf::python {

/// The calling thread's own, so that threads do not wait for each other's copies. It is never
/// captured, and no call leaves work on it.
inline Stream own_stream(int device) {
  thread_local std::map<int, Stream> streams;
  if (!streams.contains(device))
    streams.emplace(device, Stream::create({.device = device, .non_blocking = true}));
  return streams.at(device);
}

/// For the number that Python libraries give a stream. 0, 1 and 2 are `device`'s default streams.
inline Stream stream_numbered(std::uintptr_t number, int device) {
  // A default stream is bound to the current device, which must not get a context for that.
  const detail::CallScope scope(detail::Context::of(device));
  return {std::bit_cast<cudaStream_t>(number)};
}

}  // namespace gpubuf::python

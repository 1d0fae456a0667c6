// A free in stream order, for memory that CUDA can only free at once.
#pragma once

#include <cstddef>
#include <functional>
#include <gpubuf/stream.hpp>

#include "cuda/context.hpp"

namespace gpubuf::detail {

/// Runs `free` on a library thread, or in drain(), once all that is queued on `stream` has run.
/// Until then, a request that finds the device full waits for these `bytes`.
void free_when_idle(const Stream& stream, std::size_t bytes, std::function<void(Context&)> free);

}  // namespace gpubuf::detail

// The way of a cargo through staging memory, for a copy that is done with it when the call returns.
#pragma once

#include <cstddef>
#include <gpubuf/detail/completion.hpp>

#include "order/active_stream.hpp"
#include "staging/cargo.hpp"

namespace gpubuf::detail {

/// A short upload behind a busy stream is staged at once. Any other copy waits for its stream, and
/// goes through a ring. False if there is no staging memory for it, and nothing was copied.
[[nodiscard]] bool try_stage(Cargo& cargo, std::size_t bytes, Direction direction,
                             const ActiveStream& stream,
                             Completion completion = Completion::queued);

/// The same, or else one piece at a time through ordinary memory, on this thread.
void stage(Cargo& cargo, std::size_t bytes, Direction direction, const ActiveStream& stream,
           Completion completion = Completion::queued);

}  // namespace gpubuf::detail

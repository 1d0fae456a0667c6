// Short uploads that are staged at once, though their stream is still busy with earlier work.
#pragma once

#include <cstddef>
#include <span>

#include "cuda/kernels.hpp"
#include "order/active_stream.hpp"
#include "staging/cargo.hpp"

namespace gpubuf::detail {

/// Whether to read `bytes` from these sources now, and not after a wait for the stream.
[[nodiscard]] bool should_upload_ahead(std::span<const CopyPiece> segments, std::size_t bytes,
                                       const ActiveStream& stream);

/// Stages all of the cargo and queues it, and never waits for the GPU. `other_bytes` of staging
/// memory go with it. False if that much may not be held, and nothing was done.
[[nodiscard]] bool upload_ahead(Cargo& cargo, std::size_t bytes, std::size_t other_bytes,
                                const ActiveStream& stream);

}  // namespace gpubuf::detail

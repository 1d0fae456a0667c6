// Many small copies at once. The memory has been checked and touched, and none is empty.
#pragma once

#include <span>

#include "cuda/kernels.hpp"
#include "lifetime/stream_call.hpp"
#include "staging/cargo.hpp"

namespace gpubuf::detail {

/// Like a CopyPiece, but of any length.
using Segment = CopyPiece;

/// Between pageable and device memory: packed through the ring, and scattered or gathered by a
/// kernel. The host's side is finished on return.
void copy_pageable(std::span<const Segment> segments, Direction direction, StreamCall& call);

/// Between memory that kernels can reach, by one kernel.
void copy_by_kernel(std::span<const Segment> segments, StreamCall& call);

/// Between any memory but pageable, by cudaMemcpyBatchAsync. False if that is missing, would not
/// pay or refuses a range.
[[nodiscard]] bool copy_together(std::span<const Segment> segments, StreamCall& call);

}  // namespace gpubuf::detail

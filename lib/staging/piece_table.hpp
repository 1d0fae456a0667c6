// The copy kernel's work list, in staging memory.
#pragma once

#include <algorithm>
#include <cstddef>

#include "cuda/errors.hpp"
#include "cuda/kernels.hpp"
#include "staging/staging_memory.hpp"

namespace gpubuf::detail {

/// Each launch takes what was added since the last.
class PieceTable {
public:
  PieceTable(std::size_t capacity, const ActiveStream& stream)
      : lease_(capacity * sizeof(CopyPiece), stream), capacity_(capacity) {}

  [[nodiscard]] StagingLease& lease() noexcept { return lease_; }

  /// Of any length.
  void add(const CopyPiece& segment) noexcept {
    for (std::size_t at = 0; at < segment.bytes; at += CopyPiece::max_bytes) {
      GPUBUF_ASSERT(added_ < capacity_);
      pieces()[added_++] = {segment.from + at, segment.to + at,
                            std::min(CopyPiece::max_bytes, segment.bytes - at)};
    }
  }
  void launch(cudaStream_t stream) {
    if (added_ == launched_) return;
    check(launch_copy(pieces() + launched_, added_ - launched_, stream), "cudaLaunchKernel");
    launched_ = added_;
  }

private:
  CopyPiece* pieces() noexcept { return reinterpret_cast<CopyPiece*>(lease_.data()); }

  StagingLease lease_;
  std::size_t capacity_;
  std::size_t added_ = 0;
  std::size_t launched_ = 0;
};

}  // namespace gpubuf::detail

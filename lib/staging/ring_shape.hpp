// How a staged copy is cut up, and how many workers it gets.
#pragma once

#include <cstddef>

#include "base/bytes.hpp"
#include "base/scopes.hpp"
#include "base/workers.hpp"
#include "staging/cargo.hpp"

namespace gpubuf::detail {

/// What staging pins at a time. A long ring is twice this.
inline constexpr std::size_t staging_region = 32 * mib;
/// The least that a worker takes at a time, and the unit of everything that is queued.
inline constexpr std::size_t smallest_piece = 32 * kib;
inline constexpr std::size_t smallest_ring = 4 * smallest_piece;

struct RingShape {
  std::size_t piece;         // bytes that a thread moves at a time
  std::size_t shortest_run;  // pieces that are queued at a time
  std::size_t longest_run;
  unsigned helpers;
  Caching caching;
  Pace pace;
};

/// Whether a copy of this size should do without workers for now.
[[nodiscard]] bool cpus_are_too_busy(std::size_t bytes) noexcept;

/// Counts the staged copies in progress, so that each leaves memory and workers for more.
class RingShare : Immovable {
public:
  ~RingShare() { --in_progress; }

  [[nodiscard]] bool is_first() const noexcept { return place_ == 1; }
  [[nodiscard]] std::size_t ring_bytes(Direction direction, Medium medium) const noexcept;
  [[nodiscard]] RingShape shape(std::size_t bytes, std::size_t ring_bytes, Direction direction,
                                const Cargo& cargo) const noexcept;
  /// For a QueuedCopy, which counts in units.
  [[nodiscard]] RingShape queued_shape(std::size_t bytes, std::size_t ring_bytes, std::size_t unit,
                                       Direction direction, const Cargo& cargo) const noexcept;

private:
  static inline constinit std::atomic<std::size_t> in_progress{0};

  const std::size_t place_ = ++in_progress;  // 1 for the only one
};

}  // namespace gpubuf::detail

// The host's side of a ring: moving pieces between the cargo and their slots.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <exception>

#include "base/assert.hpp"
#include "base/workers.hpp"
#include "staging/cargo.hpp"
#include "staging/ring_shape.hpp"

namespace gpubuf::detail {

/// Piece k uses slot k modulo the slot count. Any thread may move a piece, but one alone polls.
class PieceMover final : public ParallelJob {
public:
  PieceMover(Cargo& cargo, std::size_t bytes, std::byte* memory, std::size_t slots,
             std::size_t piece_bytes, Caching caching) noexcept
      : ParallelJob(divide_up(bytes, piece_bytes)),
        cargo_(cargo),
        bytes_(bytes),
        memory_(memory),
        slots_(slots),
        piece_bytes_(piece_bytes),
        caching_(caching) {
    GPUBUF_ASSERT(slots <= most_slots);
  }

  [[nodiscard]] std::size_t slots() const noexcept { return slots_; }
  [[nodiscard]] std::byte* slot(std::size_t piece) const noexcept {
    return memory_ + piece % slots_ * piece_bytes_;
  }
  /// Where a piece starts in the cargo.
  [[nodiscard]] std::size_t offset(std::size_t piece) const noexcept {
    return std::min(piece * piece_bytes_, bytes_);
  }

  /// How many pieces are done, counting from the first. Throws the cargo's first failure.
  [[nodiscard]] std::size_t poll() {
    const std::size_t before = moved_;
    while (done_[moved_ % slots_].load(std::memory_order_acquire) == moved_ + 1) ++moved_;
    if (has_failed_.load(std::memory_order_acquire)) std::rethrow_exception(failure_);
    if (moved_ != before) cargo_.note_moved(offset(moved_));
    return moved_;
  }

private:
  static constexpr std::size_t most_slots = staging_region / smallest_piece;

  void run(std::size_t piece) noexcept override try {
    cargo_.move(offset(piece), offset(piece + 1) - offset(piece), slot(piece), caching_);
    done_[piece % slots_].store(piece + 1, std::memory_order_release);
  } catch (...) {
    if (is_failing_.test_and_set()) return;
    failure_ = std::current_exception();
    has_failed_.store(true, std::memory_order_release);
  }

  Cargo& cargo_;
  const std::size_t bytes_;
  std::byte* const memory_;
  const std::size_t slots_;
  const std::size_t piece_bytes_;
  const Caching caching_;
  std::atomic_flag is_failing_;  // whoever sets it writes failure_, and then has_failed_
  std::exception_ptr failure_;
  std::atomic<bool> has_failed_{false};
  alignas(64) std::array<std::atomic<std::size_t>, most_slots> done_{};  // 1 + the last piece moved
  alignas(64) std::size_t moved_ = 0;
};

}  // namespace gpubuf::detail

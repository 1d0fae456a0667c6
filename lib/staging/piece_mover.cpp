#include "staging/piece_mover.hpp"

#include "base/assert.hpp"

namespace gpubuf::detail {

PieceMover::PieceMover(Cargo& cargo, std::size_t bytes, std::byte* memory, std::size_t slots,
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

std::size_t PieceMover::poll() {
  const std::size_t before = moved_;
  while (done_[moved_ % slots_].load(std::memory_order_acquire) == moved_ + 1) ++moved_;
  if (has_failed_.load(std::memory_order_acquire)) std::rethrow_exception(failure_);
  if (moved_ != before) cargo_.note_moved(offset(moved_));
  return moved_;
}

void PieceMover::run(std::size_t piece) noexcept try {
  cargo_.move(offset(piece), offset(piece + 1) - offset(piece), slot(piece), caching_);
  done_[piece % slots_].store(piece + 1, std::memory_order_release);
} catch (...) {
  if (is_failing_.test_and_set()) return;
  failure_ = std::current_exception();
  has_failed_.store(true, std::memory_order_release);
}

}  // namespace gpubuf::detail

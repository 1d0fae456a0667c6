// Moving pageable memory through a ring of pinned memory. Workers move the bytes on the host, and
// the thread that polls the ring alone queues the device's side.
#pragma once

#include <array>
#include <cstddef>
#include <gpubuf/detail/completion.hpp>
#include <optional>

#include "base/backoff.hpp"
#include "base/workers.hpp"
#include "order/active_stream.hpp"
#include "staging/cargo.hpp"
#include "staging/piece_mover.hpp"
#include "staging/ring_shape.hpp"

namespace gpubuf::detail {

/// One copy through given pinned memory. The counts below are in pieces. The destructor waits for
/// the pieces that workers have taken.
class Ring {
public:
  Ring(Cargo& cargo, std::size_t bytes, Direction direction, std::byte* memory,
       std::size_t ring_bytes, const RingShape& shape, const ActiveStream& stream);

  /// Takes one step, and never waits for the GPU. True once the host's side is finished: an upload
  /// is all queued, a download all delivered. Needs a CallScope.
  [[nodiscard]] bool poll();

private:
  static constexpr std::size_t most_in_flight = 8;

  /// A run of pieces that the device is working on.
  struct Flight {
    FencePtr fence;
    std::size_t end = 0;
  };

  void step_upload();
  void step_download();
  void open(std::size_t end) noexcept;
  [[nodiscard]] std::size_t pieces() const noexcept { return mover_.pieces(); }
  [[nodiscard]] std::size_t run_limit() const noexcept;
  void queue_until(std::size_t end, bool tracked);
  [[nodiscard]] bool land();
  [[nodiscard]] bool lacks_helpers() noexcept;
  void help_or_pause(bool moves) noexcept;

  Cargo& cargo_;
  const Direction direction_;
  const std::size_t slots_;
  const RingShape shape_;
  const ActiveStream& stream_;
  PieceMover mover_;
  Backoff backoff_;
  std::size_t moved_ = 0;
  std::size_t queued_ = 0;
  std::size_t landed_ = 0;
  std::array<Flight, most_in_flight> flights_;
  std::size_t oldest_ = 0;
  std::size_t in_flight_ = 0;
  alignas(64) std::optional<WorkerOffer> workers_;  // last, so that they leave first
};

/// Takes staging memory, and polls a ring to its end. The stream must be idle, so that a copy which
/// is held up takes no staging memory from others. False if there is none, and nothing was done.
[[nodiscard]] bool run_ring(Cargo& cargo, std::size_t bytes, Direction direction,
                            const ActiveStream& stream, Completion completion);

/// For when there is no staging memory: one piece at a time through ordinary memory, on this
/// thread. Complete on return.
void run_unpinned(Cargo& cargo, std::size_t bytes, Direction direction, const ActiveStream& stream);

}  // namespace gpubuf::detail

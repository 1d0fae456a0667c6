// Moving pageable memory through a ring of pinned memory. Workers move the bytes on the host, and
// the thread that polls the ring alone queues the device's side.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <gpubuf/detail/completion.hpp>
#include <optional>
#include <utility>

#include "base/spin.hpp"
#include "base/workers.hpp"
#include "cuda/errors.hpp"
#include "order/active_stream.hpp"
#include "staging/cargo.hpp"
#include "staging/piece_mover.hpp"
#include "staging/ring_shape.hpp"
#include "staging/tuning.hpp"

namespace gpubuf::detail {

/// One copy through given pinned memory. The counts below are in pieces. The destructor waits for
/// the pieces that workers have taken.
class Ring {
public:
  Ring(Cargo& cargo, std::size_t bytes, Direction direction, std::byte* memory,
       std::size_t ring_bytes, const RingShape& shape, const ActiveStream& stream)
      : cargo_(cargo),
        direction_(direction),
        slots_(divide_up(ring_bytes, shape.piece)),
        shape_(shape),
        stream_(stream),
        mover_(cargo, bytes, memory, slots_, shape.piece, shape.caching) {
    GPUBUF_ASSERT(shape.longest_run <= slots_);
    if (direction == Direction::download)
      return;  // its workers come once there is something queued
    mover_.open(slots_);
    workers_.emplace(mover_, shape_.helpers, shape_.pace);
  }

  /// Until the host's side is finished: an upload is all queued, a download all delivered. Needs a
  /// CallScope.
  void run() {
    const std::size_t& finished = direction_ == Direction::upload ? queued_ : moved_;
    while (finished < pieces()) {
      if (const std::size_t moved = mover_.poll(); std::exchange(moved_, moved) != moved)
        backoff_.reset();
      if (finished < pieces()) direction_ == Direction::upload ? step_upload() : step_download();
    }
  }

private:
  static constexpr std::size_t most_in_flight = 8;

  /// A run of pieces that the device is working on.
  struct Flight {
    FencePtr fence;
    std::size_t end = 0;
  };

  void step_upload() {
    const bool wraps = pieces() > slots_;
    const std::size_t end = std::min(moved_, run_limit());
    // Long runs keep the link busiest, but it must not stand idle while one fills up.
    const bool is_due = end == run_limit() ||
                        (end >= queued_ + std::max(shape_.shortest_run, queued_ / 4)) ||
                        (wraps && in_flight_ == 0 && end >= queued_ + shape_.shortest_run);
    if (end > queued_ && is_due && in_flight_ < most_in_flight) {
      queue_until(end, wraps);
    } else if (land()) {
      open(landed_ + slots_);
    } else {
      help_or_pause(lacks_helpers());
    }
  }

  void step_download() {
    // Short runs at both ends: the host can start sooner, and has less left when the link stops.
    const std::size_t run =
        std::max(shape_.shortest_run, std::min(queued_, (pieces() - queued_) / 2));
    const std::size_t end = std::min(queued_ + run, run_limit());
    const bool can_queue = end > queued_ && end <= moved_ + slots_ && in_flight_ < most_in_flight;
    if (in_flight_ > 1 && land()) {
      open(landed_);
    } else if (can_queue) {
      queue_until(end, true);
      if (!workers_) workers_.emplace(mover_, shape_.helpers, shape_.pace);
    } else if (land()) {
      open(landed_);
    } else {
      help_or_pause(lacks_helpers() || landed_ == pieces());
    }
  }

  void open(std::size_t end) noexcept {
    mover_.open(end);
    workers_->call_back();
  }
  [[nodiscard]] std::size_t pieces() const noexcept { return mover_.pieces(); }
  // A run cannot pass the end of the ring.
  [[nodiscard]] std::size_t run_limit() const noexcept {
    return std::min({queued_ + shape_.longest_run, (queued_ / slots_ + 1) * slots_, pieces()});
  }

  void queue_until(std::size_t end, bool tracked) {
    const std::size_t offset = mover_.offset(queued_);
    cargo_.queue(offset, mover_.offset(end) - offset, mover_.slot(queued_), stream_.handle());
    queued_ = end;
    if (!tracked) return;
    Flight& flight = flights_[(oldest_ + in_flight_) % most_in_flight];
    if (!flight.fence) flight.fence = Fence::event(stream_.context());
    flight.fence->record(stream_.handle());
    flight.end = end;
    ++in_flight_;
  }

  [[nodiscard]] bool land() {
    if (in_flight_ == 0) return false;
    const Flight& flight = flights_[oldest_ % most_in_flight];
    const cudaError_t result = cudaEventQuery(flight.fence->handle());
    if (result == cudaErrorNotReady) return false;
    check(result, "cudaEventQuery");
    landed_ = flight.end;
    ++oldest_;
    --in_flight_;
    return true;
  }

  // With enough helpers this thread is of more use watching the link. A piece of a file would keep
  // it away for long, so there it first gives those that have been called back the time to come.
  [[nodiscard]] bool lacks_helpers() noexcept {
    return shape_.pace == Pace::steady
               ? workers_->helping() < tuning::enough_helpers
               : workers_->is_short_of(tuning::enough_helpers, tuning::time_to_come_back);
  }

  void help_or_pause(bool moves) noexcept {
    if (moves && mover_.step()) return;
    if (shape_.pace != Pace::steady) return backoff_.pause();
    for (int i = 0; i < 8; ++i) cpu_relax();
  }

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

}  // namespace gpubuf::detail

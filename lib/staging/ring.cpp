#include "staging/ring.hpp"

#include <algorithm>
#include <bit>

#include "base/spin_lock.hpp"
#include "cuda/errors.hpp"
#include "staging/staging_memory.hpp"
#include "staging/tuning.hpp"

namespace gpubuf::detail {

Ring::Ring(Cargo& cargo, std::size_t bytes, Direction direction, std::byte* memory,
           std::size_t ring_bytes, const RingShape& shape, const ActiveStream& stream)
    : ParallelJob(divide_up(bytes, shape.piece)),
      cargo_(cargo),
      bytes_(bytes),
      direction_(direction),
      memory_(memory),
      slots_(divide_up(ring_bytes, shape.piece)),
      shape_(shape),
      stream_(stream) {
  GPUBUF_ASSERT(slots_ <= most_slots && shape.longest_run <= slots_);
  if (direction == Direction::download) return;  // its workers come once there is something queued
  open(slots_);
  workers_.emplace(static_cast<ParallelJob&>(*this), shape_.helpers);
}

bool Ring::poll() {
  while (done_[moved_ % slots_].load(std::memory_order_acquire) == moved_ + 1) ++moved_;
  if (has_failed_.load(std::memory_order_acquire)) std::rethrow_exception(failure_);
  const std::size_t& finished = direction_ == Direction::upload ? queued_ : moved_;
  if (finished < pieces()) direction_ == Direction::upload ? step_upload() : step_download();
  return finished == pieces();
}

void Ring::step_upload() {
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
    help_or_pause(workers_->helping() < tuning::enough_helpers);
  }
}

void Ring::step_download() {
  // Short runs at both ends: the host can start sooner, and has less left when the link stops.
  const std::size_t run =
      std::max(shape_.shortest_run, std::min(queued_, (pieces() - queued_) / 2));
  const std::size_t end = std::min(queued_ + run, run_limit());
  const bool can_queue = end > queued_ && end <= moved_ + slots_ && in_flight_ < most_in_flight;
  if (in_flight_ > 1 && land()) {
    open(landed_);
  } else if (can_queue) {
    queue_until(end, true);
    if (!workers_) workers_.emplace(static_cast<ParallelJob&>(*this), shape_.helpers);
  } else if (land()) {
    open(landed_);
  } else {
    help_or_pause(workers_->helping() < tuning::enough_helpers || landed_ == pieces());
  }
}

std::byte* Ring::slot(std::size_t piece) const noexcept {
  return memory_ + piece % slots_ * shape_.piece;
}

std::size_t Ring::offset(std::size_t piece) const noexcept {
  return std::min(piece * shape_.piece, bytes_);
}

// A run cannot pass the end of the ring.
std::size_t Ring::run_limit() const noexcept {
  return std::min({queued_ + shape_.longest_run, (queued_ / slots_ + 1) * slots_, pieces()});
}

void Ring::run(std::size_t piece) noexcept try {
  cargo_.move(offset(piece), offset(piece + 1) - offset(piece), slot(piece), shape_.caching);
  done_[piece % slots_].store(piece + 1, std::memory_order_release);
} catch (...) {
  if (is_failing_.test_and_set()) return;
  failure_ = std::current_exception();
  has_failed_.store(true, std::memory_order_release);
}

void Ring::queue_until(std::size_t end, bool tracked) {
  cargo_.queue(offset(queued_), offset(end) - offset(queued_), slot(queued_), stream_.handle());
  queued_ = end;
  if (!tracked) return;
  Flight& flight = flights_[(oldest_ + in_flight_) % most_in_flight];
  if (!flight.fence) flight.fence = Fence::event(stream_.context());
  flight.fence->record(stream_.handle());
  flight.end = end;
  ++in_flight_;
}

bool Ring::land() {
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

// With enough helpers this thread is of more use watching the link.
void Ring::help_or_pause(bool moves) noexcept {
  if (moves && step()) return;
  for (int i = 0; i < 8; ++i) cpu_relax();
}

bool run_ring(Cargo& cargo, std::size_t bytes, Direction direction, const ActiveStream& stream,
              Completion completion) {
  const RingShare share;
  std::optional<StagingLease> lease;
  std::size_t ring_bytes = share.ring_bytes(direction);
  while (!lease.emplace(std::min(bytes, ring_bytes), stream)) {
    ring_bytes = std::bit_floor(std::min(bytes, ring_bytes) - 1);
    if (ring_bytes < smallest_ring) return false;
  }
  {
    Ring ring(cargo, bytes, direction, lease->data(), ring_bytes,
              share.shape(bytes, ring_bytes, direction, cargo.device_side()), stream);
    while (!ring.poll()) {
    }
  }
  const bool is_upload = direction == Direction::upload;
  if (is_upload && completion == Completion::finished) stream.synchronize();
  lease->done_after(is_upload && completion == Completion::queued ? stream.record() : nullptr);
  return true;
}

}  // namespace gpubuf::detail

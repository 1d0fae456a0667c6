#include "staging/ring.hpp"

#include <algorithm>
#include <bit>
#include <memory>
#include <utility>

#include "base/spin_lock.hpp"
#include "cuda/errors.hpp"
#include "staging/staging_memory.hpp"
#include "staging/tuning.hpp"

namespace gpubuf::detail {

Ring::Ring(Cargo& cargo, std::size_t bytes, Direction direction, std::byte* memory,
           std::size_t ring_bytes, const RingShape& shape, const ActiveStream& stream)
    : cargo_(cargo),
      direction_(direction),
      slots_(divide_up(ring_bytes, shape.piece)),
      shape_(shape),
      stream_(stream),
      mover_(cargo, bytes, memory, slots_, shape.piece, shape.caching) {
  GPUBUF_ASSERT(shape.longest_run <= slots_);
  if (direction == Direction::download) return;  // its workers come once there is something queued
  mover_.open(slots_);
  workers_.emplace(mover_, shape_.helpers, shape_.pace);
}

bool Ring::poll() {
  if (const std::size_t moved = mover_.poll(); std::exchange(moved_, moved) != moved)
    backoff_.reset();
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
    help_or_pause(lacks_helpers());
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
    if (!workers_) workers_.emplace(mover_, shape_.helpers, shape_.pace);
  } else if (land()) {
    open(landed_);
  } else {
    help_or_pause(lacks_helpers() || landed_ == pieces());
  }
}

void Ring::open(std::size_t end) noexcept {
  mover_.open(end);
  workers_->call_back();
}

// A run cannot pass the end of the ring.
std::size_t Ring::run_limit() const noexcept {
  return std::min({queued_ + shape_.longest_run, (queued_ / slots_ + 1) * slots_, pieces()});
}

void Ring::queue_until(std::size_t end, bool tracked) {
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

// With enough helpers this thread is of more use watching the link. A piece of a file would keep it
// away for long, so there it first gives those that have been called back the time to come.
bool Ring::lacks_helpers() noexcept {
  return shape_.pace == Pace::steady
             ? workers_->helping() < tuning::enough_helpers
             : workers_->is_short_of(tuning::enough_helpers, tuning::time_to_come_back);
}

void Ring::help_or_pause(bool moves) noexcept {
  if (moves && mover_.step()) return;
  if (shape_.pace != Pace::steady) return backoff_.pause();
  for (int i = 0; i < 8; ++i) cpu_relax();
}

bool run_ring(Cargo& cargo, std::size_t bytes, Direction direction, const ActiveStream& stream,
              Completion completion) {
  const RingShare share;
  std::optional<StagingLease> lease;
  std::size_t ring_bytes = share.ring_bytes(direction, cargo.medium());
  while (!lease.emplace(std::min(bytes, ring_bytes), stream)) {
    ring_bytes = std::bit_floor(std::min(bytes, ring_bytes) - 1);
    if (ring_bytes < smallest_ring) return false;
  }
  {
    Ring ring(cargo, bytes, direction, lease->data(), ring_bytes,
              share.shape(bytes, ring_bytes, direction, cargo), stream);
    while (!ring.poll()) {
    }
  }
  const bool is_upload = direction == Direction::upload;
  if (is_upload && completion == Completion::finished) stream.synchronize();
  lease->done_after(is_upload && completion == Completion::queued ? stream.record() : nullptr);
  return true;
}

void run_unpinned(Cargo& cargo, std::size_t bytes, Direction direction,
                  const ActiveStream& stream) {
  // Whole pages, so that it shares none with a registered range.
  struct alignas(64 * kib) Bounce {
    std::array<std::byte, mib> bytes;
  };
  const std::unique_ptr<Bounce> bounce(new Bounce);
  std::byte* const slot = bounce->bytes.data();
  const bool uploads = direction == Direction::upload;
  stream.synchronize();
  for (std::size_t at = 0, size = 0; at < bytes; at += size) {
    size = std::min(bytes - at, sizeof(Bounce));
    if (uploads) cargo.move(at, size, slot, Caching::plain);
    try {
      cargo.queue(at, size, slot, stream.handle());
    } catch (...) {
      consume_error(cudaStreamSynchronize(stream.handle()));  // a part may have been queued
      throw;
    }
    stream.synchronize();
    if (!uploads) cargo.move(at, size, slot, Caching::plain);
    cargo.note_moved(at + size);
  }
}

}  // namespace gpubuf::detail

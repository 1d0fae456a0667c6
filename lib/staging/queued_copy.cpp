#include "staging/queued_copy.hpp"

#include <bit>
#include <cstring>

#include "cuda/driver.hpp"

namespace gpubuf::detail {
namespace {

static_assert(sizeof(std::atomic<CounterValue>) == sizeof(cuuint32_t));

std::size_t run_bytes_for(std::size_t bytes, std::size_t ring_bytes) noexcept {
  if (bytes <= ring_bytes) {
    return std::min(std::max(ring_bytes / tuning::runs_of_short_copy, tuning::shortest_queued_run),
                    ring_bytes);
  }
  // Four runs in the ring keep both sides busy, but two halve what the stream must hold.
  return ring_bytes / (bytes / (ring_bytes / 4) > tuning::most_runs ? 2 : 4);
}

void queue_wait(cudaStream_t stream, const std::atomic<CounterValue>& counter, std::size_t value) {
  check(driver().wait_value(stream, reinterpret_cast<CUdeviceptr>(&counter),
                            static_cast<CounterValue>(value), CU_STREAM_WAIT_VALUE_GEQ),
        "cuStreamWaitValue32");
}

void queue_write(cudaStream_t stream, std::atomic<CounterValue>& counter, std::size_t value) {
  check(driver().write_value(stream, reinterpret_cast<CUdeviceptr>(&counter),
                             static_cast<CounterValue>(value), CU_STREAM_WRITE_VALUE_DEFAULT),
        "cuStreamWriteValue32");
}

}  // namespace

QueuedCopy::QueuedCopy(const CopyOrder& order, std::shared_ptr<RingState> ring,
                       CounterValue base) noexcept
    : cargo_(order.cargo),
      bytes_(order.bytes),
      direction_(order.direction),
      outcome_(order.outcome),
      cancelled_at_(order.cancelled_at),
      ring_(std::move(ring)),
      base_(base),
      ring_bytes_(std::min(ring_->bytes, std::max(std::bit_ceil(bytes_), small_page_bytes))),
      run_bytes_(run_bytes_for(bytes_, ring_bytes_)),
      unit_bytes_(cargo_.medium() == Medium::memory && bytes_ > ring_bytes_
                      ? std::min(run_bytes_, tuning::shortest_queued_run)
                      : run_bytes_),
      units_(divide_up(bytes_, unit_bytes_)) {
  GPUBUF_ASSERT(bytes_ != 0 && unit_bytes_ % small_page_bytes == 0);
}

void QueuedCopy::queue_start(cudaStream_t stream) const {
  if (base_ == 0) queue_wait(stream, ring_->counters.host, 0);  // a trial, which passes at once
  queue_write(stream, ring_->counters.device, base_ + 1);
}

// The first run of an upload and the last of a download overlap with nothing, so runs shorten
// towards them. A stream's queue is short, so what neither side would look at is left out.
void QueuedCopy::queue_runs(cudaStream_t stream) const {
  auto& [device, host] = ring_->counters;
  const std::size_t places = ring_bytes_ / unit_bytes_;
  const bool uploads = direction_ == Direction::upload;
  for (std::size_t start = 0, end = 0; start < units_; start = end) {
    const std::size_t length = std::bit_floor(uploads ? start : (units_ - start) / 2);
    end = std::min(start + std::clamp<std::size_t>(length, 1, run_bytes_ / unit_bytes_), units_);
    if (uploads || end > places) queue_wait(stream, host, base_ + end - (uploads ? 0 : places));
    const std::size_t offset = start * unit_bytes_;
    cargo_.queue(offset, std::min(end * unit_bytes_, bytes_) - offset,
                 ring_->memory + offset % ring_bytes_, stream);
    if (!uploads || start + places < units_) queue_write(stream, device, base_ + end + 1);
  }
  if (!uploads) queue_wait(stream, host, base_ + units_);
}

QueuedCopy::Work::Work(const QueuedCopy& copy, const RingShare& share)
    : shape(share.queued_shape(copy.bytes_, copy.ring_bytes_, copy.unit_bytes_, copy.direction_,
                               copy.cargo_)),
      mover(copy.cargo_, copy.bytes_, copy.ring_->memory, copy.ring_bytes_ / shape.piece,
            shape.piece, shape.caching),
      workers(mover, shape.helpers, shape.pace, copy.cpus_) {}

QueuedCopy::Step QueuedCopy::poll() noexcept try {
  const std::int32_t count = reached();
  const auto landed_units = static_cast<std::size_t>(std::max(count - 1, 0));
  const bool is_cancelled = exit_stage() >= cancelled_at_;
  if (outcome_->has_failed()) {
    // In these cases the stream may never count another run.
    const bool is_hopeless = is_cancelled || ring_->is_broken.load() || is_abandoned_.load();
    // Otherwise only a file fails half way. With units shorter than runs, the ring would never
    // clear.
    GPUBUF_ASSERT(is_hopeless || unit_bytes_ == run_bytes_ || released_units_ == 0);
    return (count > 0 && clear_ring(landed_units)) || is_hopeless ? end() : Step::none;
  }
  refuse_if<std::runtime_error>(is_cancelled, "the program ended before a transfer had run");
  refuse_if<std::runtime_error>(ring_->is_broken.load(),
                                "a transfer's device failed, or was reset, before it had run");
  if (count <= 0) return Step::none;
  refuse_if<std::runtime_error>(is_abandoned_.load(), "a transfer could not be queued");
  if (!work_) {
    if (CpuMask::of_this_thread() != cpus_) cpus_.apply_to_this_thread();
    work_ = std::make_unique<Work>(*this, share_.emplace());
  }
  return advance(landed_units);
} catch (...) {
  fail(std::current_exception());
  return Step::made;
}

QueuedCopy::Step QueuedCopy::advance(std::size_t landed_units) {
  Work& work = *work_;
  const std::size_t per_unit = unit_bytes_ / work.shape.piece;
  const std::size_t open =
      landed_units * per_unit + (direction_ == Direction::upload ? work.mover.slots() : 0);
  bool has_stepped = std::exchange(work.opened, open) != open;
  if (has_stepped) {
    work.mover.open(open);
    work.workers.call_back();
  }
  if (should_help()) has_stepped |= work.mover.step();

  const std::size_t moved = work.mover.poll();
  if (moved == work.mover.pieces()) return end();
  has_stepped |= std::exchange(work.moved, moved) != moved;
  if (std::exchange(released_units_, moved / per_unit) != moved / per_unit)
    ring_->counters.host.store(base_ + static_cast<CounterValue>(moved / per_unit));
  if (has_stepped || work.workers.helping() != 0) ++ring_->signs_of_life;
  return has_stepped ? Step::made : Step::none;
}

// The stream will make the rest of a failed upload all the same, and must not deliver what the ring
// held before. False while the device is still reading a part that has to be cleared.
bool QueuedCopy::clear_ring(std::size_t landed_units) noexcept {
  if (direction_ == Direction::download) return true;
  const std::size_t places = ring_bytes_ / unit_bytes_;
  const std::size_t end = std::min(released_units_ + places, units_);
  for (cleared_units_ = std::max(cleared_units_, released_units_);
       cleared_units_ < std::min(end, landed_units + places); ++cleared_units_) {
    std::memset(ring_->memory + cleared_units_ % places * unit_bytes_, 0, unit_bytes_);
  }
  return cleared_units_ == end;
}

// Whatever has happened, every wait of this copy is then satisfied.
QueuedCopy::Step QueuedCopy::end() noexcept {
  work_.reset();
  share_.reset();
  const std::lock_guard lock(mutex_);
  has_ended_.store(true);
  ring_->counters.host.store(next_base());
  ended_.notify_all();
  return Step::last;
}

void QueuedCopy::await_over() noexcept {
  const std::lock_guard lock(mutex_);
  // A living stream can pass an abandoned copy unaided, and the courier is then about to end it.
  if (!has_ended() && !(is_abandoned_.load() && reached() > 0)) ring_->is_broken.store(true);
  while (!has_ended()) ended_.wait(mutex_);
}

}  // namespace gpubuf::detail

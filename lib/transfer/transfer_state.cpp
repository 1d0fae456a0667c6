#include "transfer/transfer_state.hpp"

#include "base/backoff.hpp"
#include "cuda/errors.hpp"
#include "order/deferred.hpp"
#include "staging/courier.hpp"

namespace gpubuf::detail {
namespace {

constexpr std::chrono::milliseconds look_for_fault_every{20};

bool in_callback(const Fence& fence) noexcept {
  return fence.context().status() == Context::Status::in_callback;
}

}  // namespace

bool TransferState::try_queue(std::shared_ptr<Cargo> cargo, std::size_t bytes,
                              std::optional<WriteTarget> target, const ActiveStream& stream) {
  if (staging_limit() == 0 || !has_courier()) return false;
  ring_ = StreamRing::for_copy(stream, bytes, !target && cargo->medium() != Medium::memory);
  if (!ring_) return false;
  cargo_ = std::move(cargo);
  try {
    ring_->queue({*cargo_, bytes, target ? Direction::download : Direction::upload, outcome_,
                  can_be_dropped_ ? ExitStage::ending_cuda : ExitStage::destroying_statics},
                 stream, copy_);
  } catch (const CudaError& error) {
    if (copy_ || error.code() != cudaErrorNotSupported) throw;
    return false;  // the ring is kept, since the trial may have been queued
  }
  if (target) write_.emplace(std::move(*target), copy_);
  return true;
}

void TransferState::seal(const ActiveStream& stream) {
  fence_ = stream.record();
  // Not left to wait(): the ring is wanted elsewhere, and after a fault the courier must be told.
  if (ring_ || source_) release_ring_later();
}

void TransferState::unwind(const ActiveStream& stream) noexcept {
  outcome_->note_seen();
  const bool has_passed = retry_or_report([&] {
    unless_faulted([&] { check(cudaStreamSynchronize(stream.handle()), "cudaStreamSynchronize"); });
  });
  if (!has_passed && ring_) ring_->leak();
  release_ring();
  let_go();
}

bool TransferState::ready() noexcept {
  if (forked() || has_released_ring_.load()) return true;
  return in_callback(*fence_) ? fence_->known_reached() : fence_->reached();
}

void TransferState::wait() {
  refuse_if_forked();
  is_waited_for_ = true;
  outcome_->note_seen();
  finish();
  outcome_->throw_if_failed();
}

void TransferState::drop() noexcept {
  if (forked() || is_waited_for_) return;
  // A callback should not wait for the deferred jobs, since one of those may be waiting for the
  // device. The courier needs no CUDA call, and the job from seal() sees to the rest.
  if (!can_be_dropped_ && !has_unprotected_host_ && in_callback(*fence_)) {
    while (copy_ && !copy_->has_ended() && running()) copy_->await_end(look_for_fault_every);
  } else if (!can_be_dropped_) {
    try {
      finish();
    } catch (...) {
      outcome_->note_seen();
      report(std::current_exception());
    }
  }
  outcome_->note_dropped();
  outcome_->report_if_unseen();
}

void TransferState::finish() {
  std::exception_ptr error;
  try {
    await_fence();
  } catch (...) {
    error = std::current_exception();
    // The caller is about to let go of its memory.
    for (Backoff backoff; !ready() && running();) backoff.pause();
  }
  release_ring();
  let_go();
  if (error) std::rethrow_exception(error);
}

void TransferState::await_fence() {
  if (fence_->known_reached()) return;
  if (in_callback(*fence_)) {  // here only another thread may ask CUDA
    release_ring_later();
    for (Backoff backoff; !has_released_ring_.load() && running();) backoff.pause();
    return;
  }
  // CUDA would spin, on a CPU that the workers can use.
  for (Backoff backoff; copy_ && !copy_->has_ended();) {
    if (backoff.next_sleep().count() == 0) continue;
    if (fence_->reached()) break;
    copy_->await_end(look_for_fault_every);
  }
  fence_->context().require_alive();
  const CallScope scope(fence_->context());
  check(cudaEventSynchronize(fence_->handle()), "cudaEventSynchronize");
  fence_->signal();
}

void TransferState::release_ring_later() {
  const auto self = shared_from_this();
  defer({{fence_}, {}}, [self, let_go = as_users_code([self] { self->let_go(); })] {
    self->release_ring();
    let_go();
  });
}

void TransferState::release_ring() noexcept {
  if (copy_) copy_->await_over();
  if (has_released_ring_.exchange(true)) return;
  if (!outcome_->has_failed()) write_.reset();  // else exit reports it, if nothing has by then
  ring_.reset();
}

void TransferState::let_go() noexcept {
  outcome_->report_if_unseen();
  if (has_let_go_.exchange(true)) return;
  cargo_.reset();
  source_.reset();
}

}  // namespace gpubuf::detail

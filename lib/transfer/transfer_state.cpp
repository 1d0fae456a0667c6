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

TransferState::~TransferState() {
  if (forked() || is_outcome_seen_.load()) return;
  if (const std::exception_ptr error = failure()) report(error);
}

bool TransferState::try_queue(std::shared_ptr<Cargo> cargo, std::size_t bytes, Direction direction,
                              const std::byte* host, const ActiveStream& stream) {
  if (staging_limit() == 0 || !has_courier()) return false;
  const bool uploads = direction == Direction::upload;
  ring_ = StreamRing::for_copy(stream, bytes, uploads && cargo->medium() != Medium::memory);
  if (!ring_) return false;
  cargo_ = std::move(cargo);
  ring_->queue(*cargo_, bytes, direction, stream, copy_);
  if (!uploads) write_.emplace(host, bytes, copy_);
  return true;
}

void TransferState::seal(const ActiveStream& stream) {
  fence_ = stream.record();
  // Not left to wait(): the ring is wanted elsewhere, and after a fault the courier must be told.
  if (copy_ || source_) retire_later();
}

void TransferState::unwind(const ActiveStream& stream) noexcept {
  is_outcome_seen_.store(true);
  const bool has_passed = retry_or_report([&] {
    unless_faulted([&] { check(cudaStreamSynchronize(stream.handle()), "cudaStreamSynchronize"); });
  });
  if (!has_passed && ring_) ring_->leak();
  retire();
}

bool TransferState::ready() noexcept {
  if (forked() || is_retired_.load()) return true;
  return in_callback(*fence_) ? fence_->known_reached() : fence_->reached();
}

void TransferState::wait() {
  refuse_if_forked();
  is_outcome_seen_.store(true);
  try {
    await_fence();
  } catch (...) {
    // The caller is about to let go of its memory.
    for (Backoff backoff; !ready() && running();) backoff.pause();
    retire();
    throw;
  }
  retire();
  if (const std::exception_ptr error = failure()) {
    give_way_to_exit();
    std::rethrow_exception(error);
  }
}

void TransferState::drop() noexcept {
  if (forked() || can_be_dropped_ || is_outcome_seen_.load()) return;
  // A callback should not wait for the deferred jobs, since one of those may be waiting for the
  // device. The courier needs no CUDA call, and the job from seal() sees to the rest.
  if (!has_unprotected_host_ && in_callback(*fence_)) {
    while (copy_ && !copy_->has_ended() && running()) copy_->await_end(look_for_fault_every);
    return;
  }
  try {
    wait();
  } catch (...) {
    report(std::current_exception());
  }
}

void TransferState::await_fence() {
  if (fence_->known_reached()) return;
  if (in_callback(*fence_)) {  // here only another thread may ask CUDA
    retire_later();
    for (Backoff backoff; !is_retired_.load() && running();) backoff.pause();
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

void TransferState::retire_later() {
  defer({{fence_}, {}}, [self = shared_from_this()] { self->retire(); });
}

void TransferState::retire() noexcept {
  if (copy_) copy_->await_over();
  if (is_retired_.exchange(true)) return;
  write_.reset();
  ring_.reset();
  cargo_.reset();
  source_.reset();
}

std::exception_ptr TransferState::failure() const noexcept {
  return copy_ && copy_->has_ended() ? copy_->failure() : failure_;
}

}  // namespace gpubuf::detail

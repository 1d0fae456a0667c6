// What stands behind a Transfer: the end of its copy, and all that must live until then.
#pragma once

#include <atomic>
#include <exception>
#include <gpubuf/transfer.hpp>
#include <memory>
#include <optional>

#include "base/spin.hpp"
#include "copy/pending_writes.hpp"
#include "cuda/errors.hpp"
#include "order/active_stream.hpp"
#include "order/deferred.hpp"
#include "staging/stream_ring.hpp"

namespace gpubuf::detail {

/// One thread queues the copy and calls seal(). From then on it is thread-safe.
class TransferState : public std::enable_shared_from_this<TransferState> {
public:
  TransferState(KeptSource kept, std::shared_ptr<Outcome> outcome) noexcept
      : can_be_dropped_(kept.can_be_dropped),
        outcome_(std::move(outcome)),
        source_(std::move(kept.source)) {}

  /// Queues a copy through the stream's ring: a download if it has a target. False if there is no
  /// ring or no courier, or the device cannot be paced, and nothing was done.
  [[nodiscard]] bool try_queue(std::shared_ptr<Cargo> cargo, std::size_t bytes,
                               std::optional<WriteTarget> target, const ActiveStream& stream) {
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

  /// For a copy that was made during the call.
  void note_failure(std::exception_ptr failure) noexcept { outcome_->fail(std::move(failure)); }
  /// For a copy that CUDA makes of host memory whose free would not wait for it.
  void note_unprotected_host() noexcept { has_unprotected_host_ = true; }

  /// Marks the end of the copy on the stream.
  void seal(const ActiveStream& stream) {
    fence_ = stream.record();
    // Not left to wait(): the ring is wanted elsewhere, and after a fault the courier must be told.
    if (ring_ || source_) release_ring_later();
  }

  /// In place of seal(), or after it has thrown: waits until nothing that was queued is in use.
  void unwind(const ActiveStream& stream) noexcept {
    outcome_->note_seen();
    if (!clean_up([&] { await_stream(stream.handle()); }) && ring_) ring_->leak();
    release_ring();
    let_go();
  }

  [[nodiscard]] bool ready() noexcept {
    if (forked() || has_released_ring_.load()) return true;
    return fence_->context().in_callback() ? fence_->known_reached() : fence_->reached();
  }

  void wait() {
    refuse_if_forked();
    is_waited_for_ = true;
    outcome_->note_seen();
    finish();
    outcome_->throw_if_failed();
  }

  /// For the end of the Transfer.
  void drop() noexcept {
    if (forked() || is_waited_for_) return;
    // A callback should not wait for the deferred jobs, since one of those may be waiting for the
    // device. The courier needs no CUDA call, and the job from seal() sees to the rest.
    if (!can_be_dropped_ && !has_unprotected_host_ && fence_->context().in_callback()) {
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

private:
  static constexpr std::chrono::milliseconds look_for_fault_every{20};

  void finish() {
    const OnExit end([&] { release_ring(), let_go(); });
    const auto wait_anyway = on_throw([&] {  // the caller is about to let go of its memory
      for (Backoff backoff; !ready() && running();) backoff.pause();
    });
    await_fence();
  }

  void await_fence() {
    if (fence_->known_reached()) return;
    if (fence_->context().in_callback()) {  // here only another thread may ask CUDA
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

  void release_ring_later() {
    const auto self = shared_from_this();
    defer({{fence_}, {}}, [self, let_go = as_users_code([self] { self->let_go(); })] {
      self->release_ring();
      let_go();
    });
  }

  void release_ring() noexcept {
    if (copy_) copy_->await_over();
    if (has_released_ring_.exchange(true)) return;
    if (!outcome_->has_failed()) write_.reset();  // else exit reports it, if nothing has by then
    ring_.reset();
  }

  /// Runs users' code: destructors, and the error handler.
  void let_go() noexcept {
    outcome_->report_if_unseen();
    if (has_let_go_.exchange(true)) return;
    cargo_.reset();
    source_.reset();
  }

  const bool can_be_dropped_;
  const std::shared_ptr<Outcome> outcome_;
  bool has_unprotected_host_ = false;
  bool is_waited_for_ = false;
  FencePtr fence_;
  std::shared_ptr<QueuedCopy> copy_;  // null if CUDA makes the copy by itself

  std::atomic<bool> has_let_go_{false};  // whoever sets it lets go of the next two
  std::shared_ptr<const void> source_;
  std::shared_ptr<Cargo> cargo_;

  std::atomic<bool> has_released_ring_{false};  // the same
  std::shared_ptr<StreamRing> ring_;
  std::optional<PendingWrite> write_;
};

}  // namespace gpubuf::detail

// What stands behind a Transfer: the end of its copy, and all that must live until then.
#pragma once

#include <atomic>
#include <exception>
#include <gpubuf/transfer.hpp>
#include <memory>
#include <optional>

#include "copy/pending_writes.hpp"
#include "order/active_stream.hpp"
#include "staging/stream_ring.hpp"

namespace gpubuf::detail {

/// One thread queues the copy and calls seal(). From then on it is thread-safe.
class TransferState : public std::enable_shared_from_this<TransferState> {
public:
  TransferState(KeptSource kept, std::shared_ptr<Outcome> outcome) noexcept
      : can_be_dropped_(kept.can_be_dropped),
        outcome_(std::move(outcome)),
        source_(std::move(kept.source)) {}
  TransferState(const TransferState&) = delete;
  TransferState& operator=(const TransferState&) = delete;

  /// Queues a copy through the stream's ring: a download if it has a target. False if there is no
  /// ring or no courier, or the device cannot be paced, and nothing was done.
  [[nodiscard]] bool try_queue(std::shared_ptr<Cargo> cargo, std::size_t bytes,
                               std::optional<WriteTarget> target, const ActiveStream& stream);
  /// For a copy that was made during the call.
  void note_failure(std::exception_ptr failure) noexcept { outcome_->fail(std::move(failure)); }
  /// For a copy that CUDA makes of host memory whose free would not wait for it.
  void note_unprotected_host() noexcept { has_unprotected_host_ = true; }
  /// Marks the end of the copy on the stream.
  void seal(const ActiveStream& stream);
  /// In place of seal(), or after it has thrown: waits until nothing that was queued is in use.
  void unwind(const ActiveStream& stream) noexcept;

  [[nodiscard]] bool ready() noexcept;
  void wait();
  /// For the end of the Transfer.
  void drop() noexcept;

private:
  void finish();
  void await_fence();
  void release_ring_later();
  void release_ring() noexcept;
  /// Runs users' code: destructors, and the error handler.
  void let_go() noexcept;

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

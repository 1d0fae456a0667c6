// The pinned memory that carries one stream's queued copies.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/mutex.hpp"
#include "order/active_stream.hpp"
#include "staging/queued_copy.hpp"
#include "staging/staging_memory.hpp"

namespace gpubuf::detail {

/// A stream runs its copies one after another, so they can all use the same ring. No two streams
/// share one, and so no copy ever waits for memory that a later one holds. Keep it until the stream
/// has passed those copies.
class StreamRing {
public:
  /// The stream's ring, or a larger one if this copy wants that. The more memory is held already,
  /// the smaller a new one is. Null if there is none to be had, or no courier.
  static std::shared_ptr<StreamRing> for_copy(const ActiveStream& stream, std::size_t bytes,
                                              bool reads_file);

  StreamRing(std::size_t bytes, const ActiveStream& stream);
  ~StreamRing();

  /// Queues the device's side of a whole copy, and hands the host's side to the courier. If this
  /// throws with `copy` set, a part has been queued, and the stream will get past it.
  void queue(const CopyOrder& order, const ActiveStream& stream, std::shared_ptr<QueuedCopy>& copy);

  /// For when nobody can tell whether the stream has passed its copies.
  void leak() noexcept { is_leaked_.store(true); }

private:
  const std::uint64_t life_;  // the stream's serial
  HeldBytes held_;
  StagingBlock slots_;
  StagingBlock counters_;
  std::shared_ptr<RingState> state_;  // null if the memory could not be had
  std::atomic<bool> is_leaked_{false};

  Mutex<LockRank::queueing> mutex_;  // keeps copies apart on the stream, and guards:
  CounterValue next_base_ = 0;
};

}  // namespace gpubuf::detail

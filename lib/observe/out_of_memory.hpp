// What a pool does when it has run out: it asks the user's handler, and then says who holds what.
#pragma once

#include <atomic>
#include <concepts>
#include <functional>
#include <gpubuf/error.hpp>
#include <gpubuf/snapshot_data.hpp>
#include <utility>

#include "base/mutex.hpp"
#include "cuda/errors.hpp"

namespace gpubuf::detail {

/// Has been through a pool's hook already. So a pool whose attempt needs another pool's memory
/// does not take that one's shortage for its own.
class ExplainedOutOfMemory : public OutOfMemory {
public:
  using OutOfMemory::OutOfMemory;
};

/// What a pool can tell of itself: at once, and at a cost that grows with its blocks.
struct PoolSurvey {
  std::size_t live_blocks;
  std::function<Snapshot()> take_snapshot;  // keeps the pool alive
};

/// Throws `error` again with a snapshot's summary, and writes the `snapshot=FILE` file if this is
/// the first time.
[[noreturn]] void throw_explained(const OutOfMemory& error, const PoolSurvey& pool);

/// A pool owns one. It holds the user's handler, so destroy it outside every lock. Thread-safe.
class OutOfMemoryHook {
public:
  /// Returns the previous one, which calls in progress go on with.
  OutOfMemoryHandler set(OutOfMemoryHandler handler) {
    refuse_if_forked();
    return handler_.set(std::move(handler));
  }

  /// The request of the latest OutOfMemory that `retrying` has thrown; 0 if there was none.
  [[nodiscard]] std::size_t refused_bytes() const noexcept { return refused_bytes_.load(); }

  /// Repeats `attempt` while it throws OutOfMemory and the handler returns true, and then throws
  /// through throw_explained. A failed attempt must have changed nothing. Call it outside a
  /// CallScope. Under a lock it only makes the attempt.
  template <std::invocable Attempt, std::invocable Look>
  decltype(auto) retrying(Attempt attempt, Look survey) {
    for (bool has_looked_again = false;;) {
      const std::uint64_t rescues = rescues_.load();
      try {
        return attempt();
      } catch (const ExplainedOutOfMemory&) {
        throw;
      } catch (const OutOfMemory& error) {
        if (holds_a_lock()) throw;
        // Another thread's call may have freed all that there was to free, for both.
        if (ask(error.requested_bytes())) continue;
        const bool other_is_in_handler = calls_.load() != 0;
        if (rescues_.load() != rescues) continue;
        if (other_is_in_handler && !std::exchange(has_looked_again, true)) continue;
        refused_bytes_.store(error.requested_bytes());
        try {
          throw_explained(error, survey());
        } catch (const OutOfMemory&) {
          throw;
        } catch (const std::bad_alloc&) {
          throw error;
        }
      }
    }
  }

private:
  /// False if there is no handler, or this thread is already inside it.
  [[nodiscard]] bool ask(std::size_t bytes);

  HandlerSlot<OutOfMemoryHandler> handler_;
  std::atomic<unsigned> calls_{0};         // of the handler, in progress
  std::atomic<std::uint64_t> rescues_{0};  // how often the handler has returned true
  std::atomic<std::size_t> refused_bytes_{0};
};

}  // namespace gpubuf::detail

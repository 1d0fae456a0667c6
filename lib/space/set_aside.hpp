// Freed blocks that streams other than their home were still using.
#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <vector>

#include "base/mutex.hpp"
#include "order/active_stream.hpp"
#include "space/shared_range.hpp"

namespace gpubuf::detail {

/// Keeps ended blocks of the range behind the events of those uses, so that the home need not wait
/// for them. Then they become holes of the home. Thread-safe, but not for a CUDA callback. Members
/// that take an ActiveStream need a CallScope.
class SetAside {
public:
  explicit SetAside(SharedRange& range) noexcept : range_(range) {}

  /// `end` ends the block and returns it, and is not called if this throws. Blocks that are dropped
  /// with no allocation between them are of one `round`.
  template <std::invocable End>
  void add(const ActiveStream& home, const std::vector<FencePtr>& uses, std::uint64_t round,
           End end) {
    std::list<Entry> added{{nullptr, no_work, uses, round}};
    const std::lock_guard lock(mutex_);
    Queue& queue = make_room(home);
    added.front().block = &end();
    added.front().stamp = queue.life->note_free();
    bytes_ += added.front().size = added.front().block->size;
    queue.entries.splice(queue.entries.end(), added);
  }

  /// Gives the range the blocks whose uses are over: those of one home, and those of all.
  void collect(const StreamLife& home);
  void collect_all(std::size_t most_homes);

  enum class Patience {
    bounded,  ///< only if more is set aside than a pipeline needs
    none,
  };
  /// Makes the stream wait for the oldest round of its blocks, which are then its own holes.
  [[nodiscard]] bool wait_for_oldest(const ActiveStream& stream, Patience patience);

  /// Whether blocks, each with a size and a round, are more than a pipeline needs.
  template <std::ranges::forward_range Blocks>
  [[nodiscard]] static bool is_far_ahead(const Blocks& blocks) noexcept {
    std::size_t rounds = 0;
    std::size_t size = 0;
    std::uint64_t round = UINT64_MAX;
    for (const auto& block : blocks) {
      rounds += std::exchange(round, block.round) != block.round;
      size += block.size;
    }
    return rounds >= tuning::rounds_in_flight && size >= tuning::least_aside_to_wait;
  }

  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_.load(); }
  /// An event that a block of this home waits for, or null.
  [[nodiscard]] FencePtr awaited_by(const StreamLife& home);
  /// For the end of the pool: calls `visit` on each block's home, stamp and uses.
  template <std::invocable<const StreamLife&, Stamp, const std::vector<FencePtr>&> Visit>
  void for_each(Visit visit) {
    const std::lock_guard lock(mutex_);
    for (const auto& [serial, queue] : queues_) {
      for (const Entry& entry : queue.entries) visit(*queue.life, entry.stamp, entry.uses);
    }
  }

private:
  struct Entry {
    PoolBlock* block;
    Stamp stamp;
    std::vector<FencePtr> uses;
    std::uint64_t round;
    std::size_t size = 0;
  };
  struct Queue {
    LifePtr life;
    std::list<Entry> entries;  // the oldest first
  };
  using Queues = std::map<std::uint64_t, Queue>;  // by StreamLife::serial

  // These need mutex_.
  [[nodiscard]] Queue& make_room(const ActiveStream& home);
  void release(Queue& queue, std::list<Entry>::iterator entry);
  void poll(Queue& queue, std::size_t misses);
  void collect(Queues::iterator queue, std::size_t misses);
  void wait_for_round(Queue& queue, const ActiveStream& stream);

  SharedRange& range_;
  std::atomic<std::size_t> bytes_{0};
  Mutex<LockRank::pending> mutex_;
  Queues queues_;
  std::uint64_t next_home_ = 0;
};

}  // namespace gpubuf::detail

// The free space of a device pool that has left its arena, and that queued work may still touch.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <vector>

#include "base/mutex.hpp"
#include "order/active_stream.hpp"
#include "order/prerequisites.hpp"
#include "pool/arena.hpp"
#include "pool/idle_space.hpp"

namespace gpubuf::detail {

/// Keeps space by the stream in whose order it was freed. That stream may have it back at any time,
/// and so may one that is ordered after it; for all others it must first become idle. A block that
/// further streams were using when it was dropped is *set aside* until they are done as well.
///
/// Thread-safe. Space moves in and out under the lock, so it is never nowhere. Members that take an
/// ActiveStream need a CallScope, and none may be called in a CUDA callback.
class Transit {
public:
  static constexpr std::size_t every_stream = SIZE_MAX;

  explicit Transit(IdleSpace& idle) noexcept : idle_(idle) {}

  /// Takes in what `extract` adds to its argument, which is space in the order of `life`. Null is
  /// for space that is idle already.
  template <std::invocable<FreeSpace&> Extract>
  void take_in(const LifePtr& life, Extract extract) {
    const std::lock_guard lock(mutex_);
    const LaneUse use(*this, life);
    extract(use.lane.loose);
  }
  /// All of an arena's free space. Returns the life that it is in the order of.
  LifePtr take_in_all(Arena& arena);
  /// Frees a block in the order of `home`, behind the events of its other uses, which may be none.
  void take_in_block(PoolBlock& block, const ActiveStream& home, const std::vector<FencePtr>& uses);

  /// Gives a stream's arena what is in its own order. True if there was any.
  bool give_back(Arena& arena, const LifePtr& life, const Request& wanted);
  /// Gives it what another stream freed before a point that it has been made to wait for.
  bool hand_over(const StreamPoint& point, Arena& arena, const LifePtr& life,
                 const Request& wanted);

  enum class Patience {
    bounded,  ///< only if more is set aside than a pipeline needs
    none,
  };
  /// Makes the stream wait for the oldest blocks that it has set aside, so that give_back has them.
  [[nodiscard]] bool wait_for_oldest(const ActiveStream& stream, Patience patience);
  /// Gives the arena space that has a range for `wanted`, making its stream wait if need be.
  [[nodiscard]] bool wait_for_fit(Arena& arena, const ActiveStream& stream, const Request& wanted);

  /// Fences one stream's space, and moves on what has become idle. Returns a fence that must be
  /// reached for more to become so; null if nothing is left, or no fence can be had.
  FencePtr advance(const LifePtr& life, FenceMethod method);

  struct Pending {
    std::size_t bytes = 0;  // that will be idle once the GPU gets there
    bool needs_hurrying = false;
  };
  /// The same for one stream after another, until `busy_streams` of them were not done.
  Pending advance_all(FenceMethod method, std::size_t busy_streams);

  /// For the end of the pool: all that must be over for everything to be idle.
  [[nodiscard]] Prerequisites close(Context& context);

  [[nodiscard]] std::size_t bytes() const noexcept;
  [[nodiscard]] std::size_t largest() const noexcept;
  /// Reports the space that is known to be idle, with no CUDA call.
  void report_idle(SnapshotBuilder& snapshot) const;
  /// Aborts unless every invariant holds.
  void validate(const PageTable& pages) const noexcept;

private:
  struct Parcel {
    FreeSpace space;
    FencePtr fence;  // on the lane's stream, after the frees
  };
  struct Aside {
    FreeSpace space;
    std::vector<FencePtr> uses;
    std::uint64_t round;  // blocks that are dropped with no allocation between share one
  };
  struct Lane {
    LifePtr life;
    FreeSpace loose;           // not fenced yet
    std::list<Parcel> fenced;  // the oldest first, as in the next
    std::list<Aside> aside;
    std::size_t aside_bytes = 0;

    [[nodiscard]] bool empty() const noexcept {
      return loose.ranges.empty() && fenced.empty() && aside.empty();
    }
  };
  using Lanes = std::map<std::uint64_t, Lane>;  // by StreamLife::serial

  /// A lane for the length of one call. No empty lane outlasts it, nor one without a stream.
  struct LaneUse {
    LaneUse(Transit& transit, const LifePtr& life);
    LaneUse(const LaneUse&) = delete;
    LaneUse& operator=(const LaneUse&) = delete;
    ~LaneUse();

    Transit& owner;
    Lanes::iterator entry;
    Lane& lane;
  };

  // These need mutex_.
  static std::list<Aside>::iterator release(Lane& lane, std::list<Aside>::iterator aside) noexcept;
  static void poll_aside(Lane& lane, std::size_t misses) noexcept;
  static void wait_for_round(Lane& lane, const ActiveStream& stream);
  FencePtr advance(Lane& lane, FenceMethod method, std::size_t misses);
  template <std::invocable<const FreeSpace&> Visit>
  void for_each_space(Visit visit) const;

  IdleSpace& idle_;
  mutable Mutex<LockRank::transit> mutex_;
  Lanes lanes_;
  std::uint64_t next_lane_ = 0;
};

}  // namespace gpubuf::detail

// Finding memory for an arena that has run out.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/mutex.hpp"
#include "order/active_stream.hpp"
#include "pool/pool_space.hpp"

namespace gpubuf::detail {

/// One allocation on the slow path.
struct Demand {
  Request request;
  const ActiveStream& stream;
  Arena& arena;
  LifePtr life;  // the arena's; null for a graph
};

/// Never blocks the host for the GPU. Thread-safe. Members need a CallScope.
class Supply {
public:
  explicit Supply(PoolSpace& space) noexcept : space_(space) {}

  [[nodiscard]] Demand demand_of(const Request& request, const ActiveStream& stream);

  /// Tries in turn: the stream's own space, idle space, what other streams can spare, and moving or
  /// making pages. Null if that is not enough.
  [[nodiscard]] PoolBlock* take(const Demand& demand);

  struct Attempt {
    PoolBlock* block = nullptr;
    Shortage shortage = Shortage::none;  // none if it succeeded
    Transit::Pending pending{};          // as it was before the attempt
  };
  /// Takes all that is idle, from every stream, and rearranges it as need be.
  [[nodiscard]] Attempt take_all_that_is_idle(const Demand& demand);
  /// Makes the stream wait for space that is not idle yet. Null if no one range is large enough.
  [[nodiscard]] PoolBlock* take_by_waiting(const Demand& demand);

  /// The first two for an extension. A shortage is no failure yet.
  [[nodiscard]] Shortage extend(Extension& extension);
  [[nodiscard]] Attempt take_all_that_is_idle(Extension& extension);

  /// Calls `change` while no thread is growing the pool.
  template <std::invocable Change>
  void between_growths(Change change) {
    const std::lock_guard lock(mutex_);
    change();
  }

  /// Adds new pages to the idle space.
  [[nodiscard]] Shortage reserve(std::size_t bytes);
  /// Puts the free space of every arena in transit.
  void gather_all();

private:
  enum class Urgency { normal, last_resort };

  [[nodiscard]] PoolBlock* take_from_arena(const Demand& demand);
  [[nodiscard]] PoolBlock* take_own(const Demand& demand);
  // The rest need mutex_.
  [[nodiscard]] PoolBlock* take_idle(const Demand& demand);
  [[nodiscard]] PoolBlock* take_from_predecessors(const Demand& demand);
  [[nodiscard]] PoolBlock* take_from_others(const Demand& demand);
  [[nodiscard]] PoolBlock* take_new(const Demand& demand, Urgency urgency, Shortage& shortage);
  [[nodiscard]] Shortage grow(const Demand& demand, Urgency urgency);
  [[nodiscard]] Shortage lay_out(Extension& extension, heap::Bundle& moved);
  [[nodiscard]] Transit::Pending make_all_idle();
  void look_until_idle(const LifePtr& life, FenceMethod method);
  [[nodiscard]] heap::Range choose_tail(const Demand& demand, heap::Bundle& idle);
  void make_own_pages_idle(const Demand& demand, std::size_t bytes, std::uintptr_t spared);

  PoolSpace& space_;
  Mutex<LockRank::pool_supply> mutex_;  // guards the rest; one thread at a time gathers or grows
  std::uintptr_t shared_end_ = 0;       // of the latest pages for small blocks
  std::size_t comfort_used_ = 0;
  std::size_t move_credit_ = 0;
};

}  // namespace gpubuf::detail

// Finding memory for an allocation that its stream's own free space cannot serve.
#pragma once

#include <concepts>
#include <cstddef>
#include <mutex>

#include "base/mutex.hpp"
#include "order/active_stream.hpp"
#include "space/pool_space.hpp"

namespace gpubuf::detail {

/// One allocation on the slow path.
struct Demand {
  Request request;
  const ActiveStream* stream;  // null if only idle memory will do
  Arena& arena;
  LifePtr life;  // the stream's, or null
};

/// Gets pages from the driver, and gives them back. It never makes the host wait for the GPU, but
/// for the quarantine and to free a slab. Thread-safe. Members need a CallScope.
class Supply {
public:
  Supply(Context& context, PoolSpace& space, bool may_map_ahead) noexcept
      : context_(context), space_(space), may_map_ahead_(may_map_ahead) {}

  [[nodiscard]] Demand demand_of(const Request& request, const ActiveStream* stream);

  /// Tries in turn: its own and idle holes, what other streams have finished with, the free space
  /// of resting arenas, and new pages. Null if that is not enough.
  [[nodiscard]] PoolBlock* take(const Demand& demand);
  /// For the limit, once all is collected. Idle pages go back to the driver if that makes room for
  /// new ones side by side, which is how scattered pages serve a large request.
  [[nodiscard]] PoolBlock* take_by_releasing(const Demand& demand, Shortage& shortage);
  /// Makes the stream wait for space that is not idle yet. Null if that would not make enough.
  [[nodiscard]] PoolBlock* take_by_waiting(const Demand& demand);

  /// The same two steps for an extension, which takes the place of idle pages where it can.
  [[nodiscard]] Shortage extend(Extension& extension);
  [[nodiscard]] Shortage extend_by_releasing(Extension& extension);

  /// Adds new pages as idle space.
  [[nodiscard]] Shortage reserve(std::size_t bytes);
  /// Releases idle pages until at most `keep_bytes` are reserved.
  void release_idle(std::size_t keep_bytes);

  /// Calls `change` while no thread is growing the pool.
  template <std::invocable Change>
  void between_growths(Change change) {
    const std::lock_guard lock(mutex_);
    change();
  }

private:
  [[nodiscard]] PoolBlock* take_fitting(const Demand& demand, Search search = Search::thorough);
  [[nodiscard]] PoolBlock* take_joined(const Demand& demand);

  // The rest needs mutex_.
  [[nodiscard]] PoolBlock* take_new(const Demand& demand, bool may_release, Shortage& shortage);
  [[nodiscard]] heap::Range choose_tail(const Demand& demand);
  [[nodiscard]] bool is_too_scattered(const Demand& demand, std::size_t growth);
  [[nodiscard]] Shortage add_pages(Extension& extension);
  [[nodiscard]] bool release_for(const Extension& extension, Shortage shortage);

  Context& context_;
  PoolSpace& space_;
  const bool may_map_ahead_;
  Mutex<LockRank::pool_growth> mutex_;  // one thread at a time adds or releases pages
  std::uintptr_t end_ = 0;              // of the range's latest pages
  std::size_t filled_ = 0;              // new bytes since the last free
  std::size_t traded_ = 0;     // idle bytes that have been released for new ones side by side
  std::size_t displaced_ = 0;  // idle bytes that were released for extensions yet to come
};

}  // namespace gpubuf::detail

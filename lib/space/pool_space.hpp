// Everything that a device pool has reserved, and how its free space becomes idle.
#pragma once

#include "order/deferred_queue.hpp"
#include "order/quarantine.hpp"
#include "pages/page_table.hpp"
#include "space/arena_set.hpp"
#include "space/holdings.hpp"
#include "space/set_aside.hpp"
#include "space/shared_range.hpp"

namespace gpubuf::detail {

/// Each byte of `pages` is in the range, in an arena or with a space owner. The blocks that are set
/// aside or in the quarantine are the range's. Each part guards itself. Nothing here touches a
/// stream.
struct PoolSpace {
  PoolSpace(DevicePoolState* pool, bool watches_frees, Context& context, bool maps,
            std::size_t max_bytes, bool peer_access)
      : arenas(pool, watches_frees),
        pages(context, maps, max_bytes, peer_access),
        range(pages),
        set_aside(range),
        holdings(arenas) {}

  /// The free bytes that are not idle.
  struct Pending {
    std::size_t coming = 0;    ///< those that will be, once the GPU gets there
    std::size_t stranded = 0;  ///< those that only a barrier can make so

    void operator+=(const Pending& more) noexcept {
      coming += more.coming;
      stranded += more.stranded;
    }
  };

  /// Asks the marks of up to `most` streams other than `except`, and makes idle what they are past.
  /// Returns how many of them have no hole left.
  std::size_t collect(std::size_t most, const StreamLife* except = nullptr);
  /// Gives the range the free space of some of the arenas whose streams are resting.
  void gather_resting();
  /// That of all arenas, and then collects from every stream.
  Pending collect_all();
  /// Waits for the device, after which all that is free now is idle. Needs a CallScope.
  void pass_barrier(Context& context);
  void clear_quarantine(const Quarantine::Wanted& is_wanted = {});
  /// The same for a pool that will do so again and again. It keeps an anchor from then on.
  void clear_quarantine_if(Context& context, const Quarantine::Wanted& is_wanted);
  [[nodiscard]] bool has_anchor() const noexcept { return anchor_.load() != nullptr; }
  void lift_anchor(Context& context) noexcept { context.lift_anchor(anchor_.exchange(nullptr)); }
  /// For the end of the pool: all that must be over for everything to be idle.
  [[nodiscard]] Prerequisites close(Context& context);

  /// All that lies in no block and with no owner. Not of one instant, if other threads are at
  /// work.
  [[nodiscard]] std::size_t free_bytes() const noexcept;
  /// Aborts unless the invariants of each part hold. Other threads may be at work.
  void validate() const noexcept;
  /// The same, and that no byte is lost or in two places. No other thread may be at work.
  void validate_at_rest() const noexcept;

  ArenaSet arenas;
  PageTable pages;
  SharedRange range;
  SetAside set_aside;
  Quarantine quarantine;
  Holdings holdings;

private:
  std::atomic<void*> anchor_{nullptr};
};

}  // namespace gpubuf::detail

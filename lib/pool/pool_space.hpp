// Everything that a device pool has reserved.
#pragma once

#include <memory>

#include "pages/page_table.hpp"
#include "pool/arena_set.hpp"
#include "pool/holdings.hpp"
#include "pool/idle_space.hpp"
#include "pool/transit.hpp"

namespace gpubuf::detail {

/// Each byte of `pages` is in exactly one of the other four. Each part guards itself.
struct PoolSpace {
  PoolSpace(DevicePoolState* pool, bool watches_frees, std::unique_ptr<PageSource> source,
            std::size_t max_bytes)
      : arenas(pool, watches_frees),
        pages(std::move(source), max_bytes),
        idle(pages),
        transit(idle),
        holdings(arenas) {}

  /// All that lies in no block and with no holder. Not of one instant, if other threads are at
  /// work.
  [[nodiscard]] std::size_t free_bytes() const noexcept {
    std::size_t bytes = idle.bytes() + transit.bytes();
    arenas.for_each([&](const Arena& arena) { bytes += arena.counts().free_bytes; });
    return bytes;
  }

  /// Aborts unless the invariants of each part hold. Other threads may be at work.
  void validate() const noexcept {
    arenas.for_each([&](const Arena& arena) { arena.validate(pages); });
    idle.validate();
    transit.validate(pages);
  }

  /// The same, and that no byte is lost or in two places. No other thread may be at work.
  void validate_at_rest() const noexcept {
    validate();
    std::size_t bytes = idle.bytes() + transit.bytes() + holdings.bytes();
    arenas.for_each([&](const Arena& arena) { bytes += arena.counts().size; });
    GPUBUF_VERIFY(bytes == pages.reserved() && bytes <= pages.max_bytes());
  }

  ArenaSet arenas;
  PageTable pages;
  IdleSpace idle;
  Transit transit;
  Holdings holdings;
};

}  // namespace gpubuf::detail

// The order of the library's locks. A thread takes only locks that come later here than all that it
// holds, so no two threads can wait for each other. docs/architecture.md says what each guards.
#pragma once

#include <cstdint>

#include "base/assert.hpp"

namespace gpubuf::detail {

enum class LockRank : unsigned {
  pool_sleep,
  graph_launch,
  transfer_queueing,
  staging_settings,
  default_pools,
  graph_window,
  graph_growth,
  pool_turn,
  device_turn,
  quarantine,
  pool_growth,
  pinned_regions,
  graph_space,
  growable,
  capture_order,
  managed_cache,
  set_aside,
  former_mappings,
  aliases,
  pinned_pending,
  ending_holds,
  use_set,
  default_streams,
  stream_table,
  stream,
  graph_watches,
  context_creation,
  driver_loading,
  barrier,
  service_stream,
  addresses,
  sanitizer,
  observers,
  worker_sleep,
  // A CUDA callback may take those from here on, so none is held across a CUDA call.
  pool_registry,
  transfer_state,
  out_of_memory_handlers,
  retired_regions,
  region_index,
  budgets,
  deferred_queue,
  spare_events,
  sleepers,
  graph_memory,
  graph_launches,
  error_handler,
  history,
  labels,
  // Spin locks.
  bare_table,
  arena_list,
  arena,
  shared_range,
  holdings,
  page_table,
  pinned_totals,
  pinned_shard,
  stream_life,
  worker_jobs,
  recycler,
};

/// One bit for each rank that this thread holds. Kept only while checks are on.
inline constinit thread_local std::uint64_t held_ranks = 0;

inline bool holds_none_from(LockRank rank) noexcept {
  return held_ranks >> static_cast<unsigned>(rank) == 0;
}

inline bool holds(LockRank rank) noexcept {
  return (held_ranks >> static_cast<unsigned>(rank) & 1) != 0;
}

inline void note_locking(LockRank rank) noexcept {
  GPUBUF_ASSERT(holds_none_from(rank));
  if constexpr (checks_on) held_ranks |= std::uint64_t{1} << static_cast<unsigned>(rank);
}

inline void note_unlocked(LockRank rank) noexcept {
  if constexpr (checks_on) held_ranks &= ~(std::uint64_t{1} << static_cast<unsigned>(rank));
}

inline void assert_may_call_cuda() noexcept {
  GPUBUF_ASSERT(holds_none_from(LockRank::pool_registry));
}

inline void assert_may_run_user_code() noexcept { GPUBUF_ASSERT(held_ranks == 0); }

}  // namespace gpubuf::detail

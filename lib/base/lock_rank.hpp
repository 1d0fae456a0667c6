// The order of the library's locks. A thread takes only locks that come later here than all that it
// holds, so no two threads can wait for each other. Locks that share a rank are never held
// together.
#pragma once

#include <cstdint>

#include "base/assert.hpp"

namespace gpubuf::detail {

enum class LockRank : unsigned {
  pool_sleep,    // what one pool's sleep has saved; held while it falls asleep or wakes
  queueing,      // keeps apart the launches on one GraphMemory, or the copies on one StreamRing
  settings,      // the staging options; making a default pool
  graph_window,  // the pages of one GraphWindow
  graph_growth,  // adding pages or chunks to one GraphSpace
  pool_turn,     // the turn at one pool's limit, device or pinned; granted in the order of asking
  device_turn,   // the same for a full device
  quarantine,    // clearing one Quarantine
  pool_growth,   // adding and releasing one pool's pages or regions
  space_owner,   // the layout of one GraphSpace or GrowableRange
  pending,       // a list that asks CUDA about its entries: PendingList, SetAside, CaptureOrder
  use_set,       // one allocation's UseSet
  stream_table,  // adding a stream to the table, or a default one to its list
  stream,        // the arrival of a StreamState's first user, and the departure of its last
  observers,     // the state of the debugging aids
  driver,        // a few calls that must not interleave, such as making a context or an alias

  // A CUDA callback may take those from here on, so none is held across a CUDA call.
  table,           // a set of pools, regions, rings or copies, whose changes may defer a job
  deferred_queue,  // a queue's incoming jobs, and which thread runs them
  innermost,       // a few fields, under which only spin locks are taken

  // Spin locks.
  index,           // the bare blocks, the list of arenas, or the totals of a pinned pool
  arena,           // one Arena or PinnedShard; several are taken only under `index`
  shared_range,    // one pool's SharedRange, or its Holdings
  innermost_spin,  // a page table, a stream's marks, the workers' jobs, spare records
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

inline void assert_may_call_cuda() noexcept { GPUBUF_ASSERT(holds_none_from(LockRank::table)); }

inline void assert_may_run_user_code() noexcept { GPUBUF_ASSERT(held_ranks == 0); }

}  // namespace gpubuf::detail

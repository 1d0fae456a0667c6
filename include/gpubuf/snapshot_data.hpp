// What a snapshot of a pool holds. <gpubuf/snapshot.hpp> takes one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <gpubuf/detail/layout_tags.hpp>
#include <gpubuf/pool_stats.hpp>
#include <string>
#include <vector>

#pragma GCC visibility push(default)

namespace gpubuf {

/// A device pool or a pinned pool at one instant. Plain data, which does not keep the pool alive.
/// A `label` is an index into `labels`. A `stream` is the value of a cudaStream_t, or 0 for none.
struct Snapshot {
  /// The unit in which memory goes back: a mapped page, a slab, or a pinned region.
  struct Page {
    std::uintptr_t address = 0;
    std::size_t size = 0;
  };

  struct Block {
    std::uintptr_t address = 0;
    std::size_t size = 0;   ///< after rounding
    std::size_t bytes = 0;  ///< as requested
    std::uintptr_t stream = 0;
    std::uint32_t label = 0;
    bool in_graph = false;  ///< a graph keeps it, whether or not its buffer still exists
  };

  enum class State : std::uint8_t {
    graph,     ///< kept for graphs
    waiting,   ///< queued work may still touch it
    idle,      ///< no work can touch it
    stranded,  ///< waiting or idle, in a page that a block or a graph keeps in the pool
  };

  struct FreeRange {
    std::uintptr_t address = 0;
    std::size_t size = 0;
    State state = State::idle;
  };

  /// These add up to the size of the pages. Blocks count with their rounding.
  struct Split {
    std::size_t live_bytes = 0;   ///< blocks that no graph keeps
    std::size_t graph_bytes = 0;  ///< the other blocks, and free ranges kept for graphs
    std::size_t waiting_bytes = 0;
    std::size_t idle_bytes = 0;
    std::size_t stranded_bytes = 0;
  };

  /// All the blocks of one label.
  struct Holder {
    std::uint32_t label = 0;
    std::size_t bytes = 0;  ///< as requested
    std::size_t blocks = 0;
    /// Its share, by size, of what is stranded in the pages that its blocks lie in.
    std::size_t stranded_bytes = 0;
  };

  struct Event {
    std::int64_t time_ns = 0;  ///< relative to the snapshot, so not above 0
    std::uintptr_t address = 0;
    std::size_t bytes = 0;  ///< as requested
    std::uintptr_t stream = 0;
    std::uint32_t label = 0;
    bool is_free = false;
  };

  int device = -1;  ///< -1 for a pinned pool
  bool asleep = false;
  PoolStats stats;
  Split split;
  std::vector<std::string> labels;  ///< the first is empty, and stands for no label
  std::vector<Holder> holders;      ///< the largest first

  /// Each is sorted by address. Blocks and free ranges cover the pages exactly.
  std::vector<Page> pages;
  std::vector<Block> blocks;
  std::vector<FreeRange> free_ranges;

  std::vector<Event> history;        ///< the oldest first; empty without GPUBUF_DEBUG=history
  std::uint64_t dropped_events = 0;  ///< older ones, which the history had no room for

  std::size_t refused_bytes = 0;  ///< the request of the pool's latest OutOfMemory; 0 if none
};

/// The "version" in to_json's text. It goes up when a field is removed or changes its meaning.
inline constexpr int snapshot_json_version = 1;

/// Valid UTF-8, whatever the labels hold. docs/debugging.md has the format.
[[nodiscard]] std::string to_json(const Snapshot& snapshot);

/// One file that needs no network: the holders, a map of the pages, and memory over time if there
/// is a history.
[[nodiscard]] std::string to_html(const Snapshot& snapshot);

/// Is given the bytes that were asked for, and returns whether to try again.
using OutOfMemoryHandler = std::function<bool(std::size_t)>;

}  // namespace gpubuf

#pragma GCC visibility pop

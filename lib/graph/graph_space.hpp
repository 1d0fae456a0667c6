// The memory of one device pool that the temporaries of some graphs share.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>

#include "base/mutex.hpp"
#include "graph/graph_holes.hpp"
#include "pool/device_pool_state.hpp"
#include "pool/page_run.hpp"

namespace gpubuf::detail {

/// No two of its graphs run at once, so each capture may have all that the others have freed. Their
/// windows keep it alive. Thread-safe. Members that take or give memory need a CallScope, as does
/// its end.
///
/// Large blocks are laid out in a *run* of addresses, where a larger capture finds all the space of
/// the smaller ones in one piece. A page of it exists while some window uses it. Small blocks, and
/// all in a pool of slabs, lie in *chunks* of the pool's own space.
class GraphSpace {
public:
  using Run = std::shared_ptr<const AddressClaim>;

  explicit GraphSpace(DevicePoolState& pool) noexcept : pool_(pool.handle()) {}
  GraphSpace(const GraphSpace&) = delete;
  GraphSpace& operator=(const GraphSpace&) = delete;
  ~GraphSpace();

  [[nodiscard]] DevicePoolState& pool() const noexcept { return DevicePoolState::of(pool_); }
  [[nodiscard]] static bool is_for_run(const DevicePoolState& pool,
                                       const Request& request) noexcept;

  /// What one capture keeps about one space. The space's lock guards it.
  struct Visit {
    bool has_begun = false;
    /// Another capture has allocated here since. What that one frees may have been this one's, and
    /// no longer tells in which nodes.
    bool was_interrupted = false;
  };

  /// Sets `run` to the one that the spot lies in, or to null for a chunk.
  [[nodiscard]] Spot take(const Request& request, CapturePlace& place, Visit& visit, Run& run);
  void give_back(const Run& run, std::uintptr_t address, std::size_t size, LastUse use);
  /// A chunk that no block will lie in.
  [[nodiscard]] std::uintptr_t take_chunk(std::size_t size);
  /// Blocks that a deferred job is about to give back.
  std::atomic<std::size_t> returning{0};

  /// The page of a run that an address lies in, whether it exists or not.
  [[nodiscard]] heap::Range page_over(const Run& run, std::uintptr_t address) const noexcept;
  /// Makes the page if need be, and counts a user of it. Waits at the limit like an allocation.
  [[nodiscard]] Page& use_page(const Run& run, const heap::Range& page);
  void leave_page(std::uintptr_t address) noexcept;

private:
  struct SharedPage {
    std::unique_ptr<PageRun> memory;
    std::size_t users = 0;
  };

  [[nodiscard]] std::optional<Spot> take_free(const Request& request, CapturePlace& place,
                                              Visit& visit, Run& run);
  // These need growth_mutex_.
  void lengthen_run(const Request& request, const CapturePlace& place);
  [[nodiscard]] heap::Range add_chunk(const Request& request, std::size_t ample);

  const DevicePool pool_;

  Mutex<LockRank::graph_growth> growth_mutex_;  // guards chunks_; no deferred job takes it
  heap::Bundle chunks_;

  Mutex<LockRank::graph_space> mutex_;  // guards the rest
  std::map<std::uintptr_t, Run> runs_;  // by address
  Run last_run_;                        // the only one that grows
  std::map<std::uintptr_t, SharedPage> pages_;
  GraphHoles run_holes_;
  GraphHoles chunk_holes_;
  std::uintptr_t run_end_ = 0;
  std::uintptr_t newest_chunk_end_ = 0;
  std::uint64_t last_capture_ = 0;
};

}  // namespace gpubuf::detail

// The memory of one device pool that the temporaries of some graphs share.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>

#include "base/mutex.hpp"
#include "graph/graph_holes.hpp"
#include "mapped/claimed_pages.hpp"
#include "pool/device_pool_state.hpp"

namespace gpubuf::detail {

/// No two of its graphs run at once, so each capture may have all that the others have freed. Their
/// windows keep it alive. Thread-safe. Members that take or give memory need a CallScope, as does
/// its end.
///
/// Large blocks are laid out in a *strip* of addresses, where a larger capture finds all the space
/// of the smaller ones in one piece. A page of it exists while some window uses it. Small blocks
/// lie in *chunks* of the pool's own space, and so do all if the space has no strip: in a pool of
/// slabs, and for one graph alone, which then maps nothing in a warm pool.
///
/// Each stream of a capture lays its blocks out in *areas* of its own, one for the large and one
/// for the small. Side by side with those of a parallel branch, its holes could never merge.
class GraphSpace {
public:
  using Strip = std::shared_ptr<const AddressClaim>;

  GraphSpace(DevicePoolState& pool, bool may_have_strip)
      : pool_(pool.handle()),
        has_strip_(may_have_strip && pool.backing() == Backing::virtual_memory) {}
  ~GraphSpace();

  [[nodiscard]] DevicePoolState& pool() const noexcept { return DevicePoolState::of(pool_); }
  [[nodiscard]] static bool is_for_strip(const DevicePoolState& pool,
                                         const Request& request) noexcept;

  /// What one capture keeps about one space. The space's lock guards it.
  struct Visit {
    bool has_begun = false;
    /// Another capture has allocated here since. What that one frees may have been this one's, and
    /// no longer tells in which nodes.
    bool was_interrupted = false;
    std::array<std::vector<cudaStream_t>, 2> owners;  // of the small areas, and of the large
  };

  /// Both set `strip` to the one that the spot lies in, or to null for a chunk. The second grows.
  [[nodiscard]] std::optional<Spot> take_free(const Request& request, CapturePlace& place,
                                              Visit& visit, Strip& strip);
  [[nodiscard]] Spot take(const Request& request, CapturePlace& place, Visit& visit, Strip& strip);
  void give_back(std::uintptr_t address, std::size_t size, LastUsePtr use);
  /// Whether the limit and the device seem to have room for what take would add. Like take, it may
  /// trade the stream's area for another.
  [[nodiscard]] bool can_grow_for(const Request& request, const CapturePlace& place, Visit& visit);
  /// A chunk that no block will lie in.
  [[nodiscard]] std::uintptr_t take_chunk(std::size_t size);
  /// Blocks that a deferred job is about to give back.
  std::atomic<std::size_t> returning{0};

  /// The page of a strip that an address lies in, whether it exists or not.
  [[nodiscard]] heap::Range page_over(const Strip& strip, std::uintptr_t address) const noexcept;
  /// Makes the page if need be, and counts a user of it. Waits at the limit like an allocation.
  [[nodiscard]] Page& use_page(const Strip& strip, const heap::Range& page);
  void leave_page(std::uintptr_t address) noexcept;

private:
  struct SharedPage {
    std::unique_ptr<ClaimedPages> memory;
    std::size_t users = 0;
  };

  struct Area {
    GraphHoles holes;
    heap::Range last;  // that was added
    Strip strip;       // that `last` lies in
    std::size_t size = 0;
  };
  /// An area that is to grow, and what it lacks if that can be had right after its last space.
  struct Growth {
    Area& area;
    std::size_t missing;
  };

  [[nodiscard]] bool is_large(const Request& request) const noexcept;
  [[nodiscard]] std::size_t own_area(const Request& request, const CapturePlace& place,
                                     Visit& visit);  // needs mutex_
  [[nodiscard]] Growth growth_for(const Request& request, const CapturePlace& place, Visit& visit);
  void add_to(Area& area, const heap::Range& range, bool adjoins, const Strip& strip);

  // These need growth_mutex_.
  void lengthen_strip(const Request& request, const Growth& growth);
  void lengthen_by_chunk(const Request& request, const Growth& growth);
  void await_ending_graphs(std::size_t size) const;
  heap::Range add_chunk(heap::Bundle&& chunk);

  const DevicePool pool_;
  const bool has_strip_;

  Mutex<LockRank::graph_growth> growth_mutex_;  // guards chunks_; no deferred job takes it
  heap::Bundle chunks_;

  Mutex<LockRank::space_owner> mutex_;     // guards the rest
  std::array<std::deque<Area>, 2> areas_;  // the small, and the large
  std::map<std::uintptr_t, std::pair<Area*, Strip>>
      parts_;  // strips and rows of chunks, by address
  std::map<std::uintptr_t, SharedPage> pages_;
  std::uint64_t last_capture_ = 0;
};

}  // namespace gpubuf::detail

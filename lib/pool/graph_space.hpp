// The memory of one device pool that the temporaries of some graphs share.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <list>
#include <optional>

#include "pool/graph_holes.hpp"
#include "pool/holder.hpp"
#include "pool/page_run.hpp"

namespace gpubuf::detail {

/// No two of its graphs run at once, so each capture may have all that the others have freed. Those
/// graphs and its blocks keep it alive. It only grows, since graphs hold its addresses.
///
/// Large blocks lie in a PageRun, where a larger capture finds all the space of the smaller ones in
/// one piece. Small ones, and all in a pool of slabs, lie in *chunks* of the pool's own space.
/// Thread-safe.
class GraphSpace final : public Holder {
public:
  explicit GraphSpace(DevicePoolState& pool) noexcept : Holder(pool) {}
  ~GraphSpace() override;

  /// What one capture keeps about one space. The space's lock guards it.
  struct Visit {
    bool has_begun = false;
    /// Another capture has allocated here since. What that one frees may have been this one's, and
    /// no longer tells in which nodes.
    bool was_interrupted = false;
  };

  /// The block's record is complete but for its home and its uses. Needs a CallScope.
  [[nodiscard]] PoolBlock& allocate(const Request& request, const ActiveStream& stream,
                                    CapturePlace place, Visit& visit);
  void free(PoolBlock& block, Retirement& retirement, Context::Status status) override;

private:
  [[nodiscard]] bool is_for_run(const Request& request) const noexcept;
  [[nodiscard]] std::optional<std::uintptr_t> take(const Request& request, CapturePlace& place,
                                                   Visit& visit);
  void give_back(std::uintptr_t address, std::size_t size, LastUse use);
  // These need growth_mutex_.
  void grow_run(const Request& request, const ActiveStream& stream, const CapturePlace& place);
  void add_chunk(const Request& request, const ActiveStream& stream);

  std::atomic<std::size_t> returning_{0};  // blocks that a deferred job is to give back

  Mutex<LockRank::graph_growth> growth_mutex_;  // guards the next two; no deferred job takes it
  std::list<PageRun> runs_;                     // only the last one grows
  heap::Bundle chunks_;

  Mutex<LockRank::graph_space> mutex_;  // guards the rest
  GraphHoles run_holes_;
  GraphHoles chunk_holes_;
  std::uintptr_t run_end_ = 0;
  std::uintptr_t newest_chunk_end_ = 0;
  std::uint64_t last_capture_ = 0;
};

}  // namespace gpubuf::detail

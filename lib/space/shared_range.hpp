// The pages of a device pool as one best-fit range, which all its streams share.
#pragma once

#include <concepts>
#include <map>
#include <mutex>
#include <vector>

#include "base/spin.hpp"
#include "heap/heap.hpp"
#include "order/stream_life.hpp"
#include "pages/page_table.hpp"
#include "space/request.hpp"

namespace gpubuf::detail {

class SnapshotBuilder;

/// Holes that lie side by side.
struct HoleRow {
  heap::Block* first = nullptr;
  std::size_t size = 0;
  heap::Block* last = nullptr;
};

/// Holds the large blocks, and gives arenas their shares. A *hole* is a piece of free space. It is
/// idle, and any stream's to take; or it is in the order of the life that freed it, and carries the
/// stamp of that free until the life is seen to complete it. Only holes of one kind merge.
///
/// A null life stands for a taker that has no stream, and for space that is idle. Thread-safe. It
/// makes no CUDA call, so a callback may free into it.
class SharedRange : public BlockOwner {
public:
  explicit SharedRange(const PageTable& pages)
      : BlockOwner{Kind::shared_range}, pages_(pages), heap_(pool_blocks()) {}

  // Taking: the best fit among the *rows* of the life's own holes and idle ones, side by side. A
  // quick search gives up at a row beside a hole that may have become idle: collect that first.

  /// Null if nothing fits. The caller has `arena` count it.
  [[nodiscard]] PoolBlock* take(const StreamLife* life, const Request& request, Arena& arena,
                                Search search);
  /// From `least` to `most` bytes, for another heap. Raises `ready` to the stamp that they had.
  [[nodiscard]] bool take_share(const StreamLife* life, std::size_t least, std::size_t most,
                                heap::Bundle& into, Stamp& ready, Search search);
  /// Whole idle pages, until `into` has `bytes` or `misses` holes have turned out to hold none. The
  /// hole that ends at `spared` is left alone.
  void take_pages(std::size_t bytes, std::size_t misses, std::uintptr_t spared, heap::Bundle& into);

  // Giving. Those that return a bool say whether the stream should now be given a mark.

  [[nodiscard]] bool put(PoolBlock& block, const LifePtr& life, Stamp stamp);
  /// Keeps the next put for a life from throwing, unless another thread has swept in between.
  void prepare(const LifePtr& life);
  /// If it throws, `space` is unchanged.
  bool add(heap::Bundle&& space, const LifePtr& life, Stamp stamp);
  void add_idle(heap::Bundle&& space) noexcept;
  /// Takes over one range as a block that is neither live nor free, to be put later.
  [[nodiscard]] PoolBlock& add_ended(heap::Bundle&& space) noexcept;
  /// Makes one of its own blocks such a one.
  void end(PoolBlock& block) noexcept;

  // Making more fit.

  /// Makes one hole of `room` bytes for `life` out of neighbours that are idle, its own, or freed
  /// before a point that its stream waits for. False if there are none.
  [[nodiscard]] bool join(const LifePtr& life, std::size_t room);
  /// The marks of other streams that it would have to wait for, for join to succeed. There are none
  /// if that would not help.
  [[nodiscard]] std::vector<StreamLife::Mark> marks_to_join(const StreamLife& life,
                                                            std::size_t room);
  /// Up to `most` of the lives that have holes: the oldest, and others by turns.
  [[nodiscard]] std::vector<LifePtr> lives(std::size_t most);
  /// Makes idle what a life has completed. True if that was the last of its holes.
  bool sweep(const StreamLife& life) noexcept;

  // Growing.

  /// The idle holes and the life's own that lie side by side up to `end`, where a span must end.
  [[nodiscard]] heap::Range tail(const StreamLife* life, std::uintptr_t end) const noexcept;
  /// Within 3%, the largest of the holes that `life` can take.
  [[nodiscard]] heap::Range largest_for(const StreamLife* life) const noexcept;
  /// Whether a block has been put back since the last call.
  [[nodiscard]] bool has_had_frees() noexcept;

  // Resizing one of its blocks, in the order of a life.

  /// False if the holes above it are too small, or not the life's to take.
  [[nodiscard]] bool try_resize(PoolBlock& block, const LifePtr& life, const Request& request);
  /// What try_resize could add, with its region.
  [[nodiscard]] heap::Range room_above(const PoolBlock& block,
                                       const StreamLife& life) const noexcept;
  /// Puts a new block in the place of one whose pages have moved. `taken` is its range, and `freed`
  /// is free in the order of `life`. `commit` is called at the instant of the change.
  template <std::invocable Commit>
  PoolBlock& replace(PoolBlock& old, const LifePtr& life, const Request& request,
                     heap::Bundle&& taken, heap::Bundle&& freed, Commit commit) {
    heap::Bundle gone;
    const std::lock_guard lock(lock_);
    Holes* const holes = holes_for(life);
    heap_.extract(old, gone);
    PoolBlock& block = succeed(old, request, std::move(taken), life->note_free());
    add(std::move(freed), holes, block.ready_stamp);
    commit();
    return block;
  }

  // Figures.

  /// The free bytes that are not idle: those that will be once the GPU passes a mark, and the rest.
  struct Pending {
    std::size_t marked = 0;
    std::size_t unmarked = 0;
  };
  [[nodiscard]] Pending pending() const noexcept;
  /// The latest stamp among a life's holes.
  [[nodiscard]] Stamp last_free_of(const StreamLife& life) const noexcept;
  [[nodiscard]] std::size_t idle_bytes() const noexcept;
  [[nodiscard]] std::size_t free_bytes() const noexcept;
  /// All that it has, free or not.
  [[nodiscard]] std::size_t size() const noexcept;
  [[nodiscard]] std::size_t largest() const noexcept;
  /// How much free space each stream may keep out of the others' reach.
  [[nodiscard]] std::size_t private_bytes() const noexcept;

  /// Only while the arenas are stopped.
  void report(SnapshotBuilder& snapshot) const;
  /// Aborts unless every invariant holds.
  void validate() const noexcept;

private:
  /// One life's. Each keeps its stamp in `ready_stamp`.
  struct Holes : heap::FreeLists {
    LifePtr life;
    std::size_t bytes = 0;
    // About how many of them have no mark. The count began at this stamp, and starts again once
    // that has one.
    std::size_t unmarked = 0;
    Stamp counted_since = no_work;
    // The marks since another stream has looked, and how many in a row were for the latest hole.
    std::size_t unheeded = 0;
    std::size_t repeats = 0;
    std::uintptr_t last_marked = 0;
  };

  // The rest needs lock_. Where a Holes* is null, it stands for the idle holes.
  [[nodiscard]] Holes* find_holes(const StreamLife* life) const noexcept;
  [[nodiscard]] Holes* holes_for(const LifePtr& life);
  /// Of a block that is a hole.
  [[nodiscard]] Holes* holes_of(const heap::Block& hole) const noexcept;
  [[nodiscard]] bool is_for(const heap::Block& block, const Holes* own) const noexcept;
  [[nodiscard]] auto usable_by(const Holes* own) const noexcept {
    return [this, own](const heap::Block& block) { return is_for(block, own); };
  }
  [[nodiscard]] HoleRow best_row(const Holes* own, std::size_t room) const noexcept;
  [[nodiscard]] PoolBlock* cut_best_fit(const StreamLife* life, const Request& request,
                                        std::size_t room, Search search);
  Stamp remove(heap::Block& hole) noexcept;
  bool insert(heap::Block& block, Holes* holes, Stamp stamp) noexcept;
  bool add(heap::Bundle&& space, Holes* holes, Stamp stamp) noexcept;
  void fuse(const HoleRow& row, Holes* own) noexcept;
  PoolBlock& succeed(PoolBlock& old, const Request& request, heap::Bundle&& taken,
                     Stamp ready) noexcept;
  [[nodiscard]] std::size_t private_share() const noexcept;

  const PageTable& pages_;
  mutable SpinLock<LockRank::shared_range> lock_;
  bool has_had_frees_ = false;
  mutable std::map<std::uint64_t, Holes> holes_;  // by StreamLife::serial
  std::uint64_t next_life_ = 0;
  heap::Heap heap_;  // its own free blocks are the idle holes
};

/// Idle pages that are out of the range for a moment. What is left of them goes back.
struct PageLoan {
  SharedRange& lender;
  heap::Bundle pages{};

  ~PageLoan() { lender.add_idle(std::move(pages)); }
};

}  // namespace gpubuf::detail

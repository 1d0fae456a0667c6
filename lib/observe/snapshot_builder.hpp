// Makes a snapshot from what a pool reports.
#pragma once

#include <gpubuf/snapshot_data.hpp>
#include <vector>

#include "observe/history.hpp"
#include "observe/labels.hpp"

namespace gpubuf::detail {

/// Each add only appends to a vector, in any order, so it may be called under any lock. The
/// constructor, finish and the destructor may not be called under a spin lock.
///
/// Pages and blocks must be those of one instant. Free ranges need not: they are cut to what the
/// blocks leave of the pages, and whatever nobody has reported counts as waiting.
class SnapshotBuilder {
public:
  /// `device` is -1 for a pinned pool.
  SnapshotBuilder(int device, const PoolHistory& history) : history_(history) {
    snapshot_.device = device;
  }

  /// Spares add_block from growing its vector under the pool's locks.
  void expect_blocks(std::size_t count) { snapshot_.blocks.reserve(count + count / 8); }

  void add_page(std::uintptr_t address, std::size_t size) {
    snapshot_.pages.push_back({address, size});
  }
  /// Its `label` is a LabelId. It must not be empty.
  void add_block(const Snapshot::Block& block) { snapshot_.blocks.push_back(block); }
  /// Any state but `stranded`, which is derived. A block that starts in a range for graphs is
  /// theirs.
  void add_free(std::uintptr_t address, std::size_t size, Snapshot::State state) {
    reported_.push_back({address, size, state});
  }

  void set_refused_bytes(std::size_t bytes) noexcept { snapshot_.refused_bytes = bytes; }

  /// `stats` may be from a moment earlier or later: its live bytes and blocks, its frees and,
  /// unless the pool is asleep, its reserved and graphs' bytes are replaced by those of the
  /// instant.
  [[nodiscard]] Snapshot finish(const PoolStats& stats, bool asleep = false) &&;

private:
  void name_labels_and_add_history();
  void mark_blocks_of_graphs();
  void cover_pages();
  void sum_up(const PoolStats& stats);

  const PoolHistory& history_;
  const LabelReader labels_;
  const std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  Snapshot snapshot_;
  std::vector<Snapshot::FreeRange> reported_;
};

}  // namespace gpubuf::detail

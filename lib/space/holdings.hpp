// The memory of a device pool that is in no arena's heap, and what graphs keep of the rest.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>

#include "base/spin.hpp"
#include "space/arena_set.hpp"

namespace gpubuf::detail {

/// A *space owner* has taken space out of a pool, and makes blocks of it by rules of its own: the
/// space of graphs, or a growable buffer. Those are *held blocks*. Thread-safe.
class Holdings {
public:
  explicit Holdings(ArenaSet& arenas) noexcept : arenas_(arenas) {}

  /// It is empty, and keeps its owner alive. `stream` is only to be shown.
  [[nodiscard]] PoolBlock& add_block(std::shared_ptr<BlockOwner> owner, const void* stream);
  void place_block(PoolBlock& block, std::uintptr_t address, std::size_t bytes) noexcept;
  /// For one whose address is an alias: where a snapshot shows it.
  void show_block_at(PoolBlock& block, std::uintptr_t address) noexcept;
  /// Of an empty block. May destroy its owner.
  void remove_block(PoolBlock& block) noexcept;

  /// The space that space owners have.
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_.load(); }
  void count_space(std::size_t old_bytes, std::size_t bytes) noexcept {
    bytes_ += bytes - old_bytes;
  }

  /// Notes a range that stays until graphs are gone, held or not. Throws only for a new address.
  void set_graph_range(std::uintptr_t address, std::size_t size);
  /// There need be none.
  void remove_graph_range(std::uintptr_t address) noexcept;
  [[nodiscard]] std::size_t graph_bytes() const noexcept { return graph_bytes_.load(); }

  /// Reports the held blocks, the graphs' ranges and `pages`, all at one instant.
  void report(SnapshotBuilder& snapshot, const PageTable& pages) const;

private:
  struct Entry {
    std::shared_ptr<BlockOwner> owner;
    const void* stream;
  };

  ArenaSet& arenas_;  // the one with no stream counts the held blocks
  std::atomic<std::size_t> bytes_{0};
  std::atomic<std::size_t> graph_bytes_{0};

  mutable SpinLock<LockRank::shared_range> lock_;  // guards these, and where held blocks lie
  std::unordered_map<const PoolBlock*, Entry> blocks_;
  std::map<std::uintptr_t, std::size_t> graph_ranges_;
};

}  // namespace gpubuf::detail

// The memory of a growable buffer.
#pragma once

#include <map>
#include <set>

#include "mapped/claimed_pages.hpp"
#include "pool/space_owner.hpp"

namespace gpubuf::detail {

/// Holds one block, at the start of its pages. The buffer's owner resizes it, and deferred jobs
/// release the pages that it has left behind. What a graph may use beyond the block is a second
/// one, the *tail*, which is live like any dropped buffer that a graph keeps.
class GrowableRange final : public SpaceOwner {
public:
  /// The block's record is complete but for its home.
  [[nodiscard]] static PoolBlock& allocate(DevicePoolState& pool, std::size_t bytes,
                                           std::size_t max_bytes, const ActiveStream& stream);
  [[nodiscard]] static GrowableRange& of(const PoolBlock& block) noexcept {
    return static_cast<GrowableRange&>(*block.owner);
  }

  /// Keeps the address, the uses and the views. If it throws, nothing has changed.
  void resize(PoolBlock& block, std::size_t bytes);
  /// Undoes a growth. If CUDA fails, the pages stay until the next shrinking or the free.
  void take_back(PoolBlock& block, std::size_t bytes) noexcept {
    retry_or_report([&] { shrink(block, bytes); });
    place(block, bytes);
  }

  void free(PoolBlock& block, Retirement& retirement, Context::Status status) override;

  GrowableRange(DevicePoolState& pool, std::size_t max_bytes)
      : SpaceOwner(pool),
        max_bytes_(max_bytes),
        pages_(pool, max_bytes != unlimited ? max_bytes : AddressClaim::fair_share()) {}

private:
  void grow(std::size_t bytes);
  void shrink(PoolBlock& block, std::size_t bytes);
  void place(PoolBlock& block, std::size_t bytes) noexcept;
  void keep_for_graphs(const std::vector<FencePtr>& new_graphs, std::size_t bytes);
  void set_wanted(std::size_t bytes) noexcept {
    const std::lock_guard lock(mutex_);
    wanted_ = bytes;
  }
  // These need mutex_.
  [[nodiscard]] std::size_t bytes_in_graphs() const noexcept {
    return graphs_.empty() ? 0 : graph_sizes_.lower_bound(*graphs_.begin())->second;
  }
  void raise_graph_sizes(std::uint64_t latest, std::size_t bytes);
  void keep_for_graph(const FencePtr& graph);
  void place_tail() noexcept;
  void release_spare_pages() noexcept;

  const std::size_t max_bytes_;
  ClaimedPages pages_;

  // A job shrinks the pages under this lock. The owner grows them without, since it may have to
  // wait for that job; `wanted_` then keeps the job's hands off.
  Mutex<LockRank::space_owner> mutex_;
  std::size_t wanted_ = 0;
  std::size_t placed_ = 0;              // the block's size
  PoolBlock* tail_ = nullptr;           // while there are graphs
  std::multiset<std::size_t> earlier_;  // sizes that work may still be queued on
  std::set<std::uint64_t> graphs_;      // by Capture::id, those that were there when it last shrank
  // The largest size that the graphs up to an id may use. It falls as the id rises.
  std::map<std::uint64_t, std::size_t> graph_sizes_;
};

}  // namespace gpubuf::detail

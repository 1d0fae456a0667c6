// The pinned pool behind its handles.
#pragma once

#include <cstddef>
#include <cstdint>
#include <gpubuf/pinned_pool.hpp>
#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "base/spin_lock.hpp"
#include "lifetime/pool_block.hpp"
#include "order/deferred.hpp"
#include "pinned/pinned_region.hpp"

namespace gpubuf::detail {

/// Locks are taken in this order: mutex_, pending_mutex_ or the index of regions, lock_.
class PinnedPoolState {
public:
  /// `region_bytes` is the least that is pinned at a time; 0 grows with the pool.
  static std::shared_ptr<PinnedPoolState> create(std::size_t max_bytes,
                                                 std::size_t region_bytes = 0);

  /// The live block, of any pool, that holds all of a range; or null.
  static PoolBlock* find(const void* data, std::size_t bytes);

  /// Whether any pool has memory in a range.
  static bool overlaps(std::uintptr_t address, std::size_t bytes);

  void* allocate(std::size_t bytes, std::size_t alignment);
  /// Null in place of waiting, unpinning or throwing OutOfMemory.
  PoolBlock* try_allocate(std::size_t bytes, Context& context);
  void deallocate(void* data) noexcept;

  PoolStats stats();
  void reset_peaks();
  void trim(std::size_t keep_bytes);

private:
  struct Request {
    std::size_t bytes;
    std::size_t alignment;
  };

  /// A freed block that the GPU may still touch.
  struct Pending {
    PoolBlock* block;
    std::vector<FencePtr> fences;
  };

  static constexpr std::size_t most_spare_nodes = 256;

  using LiveBlocks = std::map<std::uintptr_t, PoolBlock*>;

  PinnedPoolState(std::size_t max_bytes, std::size_t region_bytes);
  ~PinnedPoolState();

  PoolBlock* take(const Request& request, heap::Heap::Search search);
  PoolBlock* take_warm(const Request& request);
  PoolBlock* live_block_over(std::uintptr_t address, std::size_t bytes);
  void park(PoolBlock& block) noexcept;
  void collect();
  void dismantle();

  // These need mutex_. A null context is any.
  PoolBlock* supply(const Request& request, Context* context);
  bool grow(std::size_t room, Context* context);
  void release_unused(std::size_t keep_bytes);
  void recover_from_reset();
  void forget(const PinnedRegion& region);

  const std::size_t max_bytes_;
  const std::size_t region_bytes_;
  std::atomic<std::uint64_t> losses_seen_;

  std::mutex mutex_;  // held while regions are pinned and unpinned
  std::map<std::uintptr_t, PinnedRegion> regions_;

  std::mutex pending_mutex_;  // taken after mutex_, so that a free never waits for unpinning
  std::list<Pending> pending_;
  std::atomic<unsigned> parking_{0};  // freed, and on their way there

  alignas(128) SpinLock lock_;  // guards the rest, and is never held across CUDA
  PoolStats stats_;
  LiveBlocks live_;
  std::size_t lost_blocks_ = 0;  // went with a reset device, and may still be freed
  std::vector<LiveBlocks::node_type> spare_nodes_;
  heap::Heap heap_;
};

}  // namespace gpubuf::detail

// The pinned pool behind its handles: it owns the parts, and takes a block through them.
#pragma once

#include <cstddef>
#include <gpubuf/pinned_pool.hpp>
#include <memory>

#include "observe/out_of_memory.hpp"
#include "order/budget.hpp"
#include "order/deferred.hpp"
#include "order/quarantine.hpp"
#include "order/wait_list.hpp"
#include "pinned/region_set.hpp"

namespace gpubuf::detail {

class PinnedPoolState : public std::enable_shared_from_this<PinnedPoolState> {
public:
  static std::shared_ptr<PinnedPoolState> create(const PinnedSettings& settings);
  static PinnedPoolState& of(const PinnedPool& pool) { return pool.state(); }

  /// The live block, of any pool, that holds all of a range; or null.
  static PoolBlock* find(const void* data, std::size_t bytes);

  [[nodiscard]] void* allocate(std::size_t bytes, std::size_t alignment);
  /// Null in place of waiting, unpinning or throwing OutOfMemory.
  [[nodiscard]] void* try_allocate(std::size_t bytes, Context& context);
  /// The block is also kept until `fence`, if there is one.
  void deallocate(void* data, const FencePtr& fence = nullptr) noexcept;

  [[nodiscard]] PoolStats stats(std::size_t* free_bytes = nullptr);
  void reset_peaks();
  void trim(std::size_t keep_bytes);
  [[nodiscard]] Snapshot snapshot();
  [[nodiscard]] OutOfMemoryHook& out_of_memory_handler() noexcept { return out_of_memory_; }

private:
  explicit PinnedPoolState(const PinnedSettings& settings)
      : settings_(settings), regions_(*this, shards_, settings) {}
  ~PinnedPoolState() = default;

  [[nodiscard]] PoolBlock* take_warm(const PinnedRequest& request);
  [[nodiscard]] PoolBlock* take(const PinnedRequest& request, Context* context,
                                std::size_t busy_streams);
  [[nodiscard]] PoolBlock& allocate_slow(const PinnedRequest& request);
  [[nodiscard]] PoolBlock& take_or_wait(const PinnedRequest& request);
  [[noreturn]] void throw_out_of_memory(const PinnedRequest& request);
  void finish_free(PinnedShard& shard, PoolBlock& block, const FencePtr& fence) noexcept;
  /// Of a block that no known work can touch.
  void release(PoolBlock& block) noexcept;
  void add_pending(PoolBlock& block, const std::vector<FencePtr>& fences);
  void collect_pending(std::size_t busy_streams) noexcept;
  void clear_quarantine(const Quarantine::Wanted& is_wanted = {});
  [[nodiscard]] bool announces() const noexcept;
  void dismantle();

  const PinnedSettings settings_;
  Budget budget_;  // while a thread waits at the limit, nobody else allocates
  ShardSet shards_;
  RegionSet regions_;
  PendingList<PoolBlock*> pending_;  // freed, and still in use by work that was announced
  std::atomic<unsigned> pending_adds_{0};
  alignas(128) Quarantine quarantine_;
  std::atomic<unsigned> ending_{0};  // frees that are no longer live, and not yet pending
  PoolHistory history_{this};
  OutOfMemoryHook out_of_memory_;
};

}  // namespace gpubuf::detail

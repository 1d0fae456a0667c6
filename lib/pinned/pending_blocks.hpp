// Freed pinned blocks that the GPU may still touch.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "base/mutex.hpp"
#include "order/wait_list.hpp"
#include "pinned/shard.hpp"

namespace gpubuf::detail {

/// One unfinished copy holds up no block of another stream. Thread-safe, but not for a callback.
class PendingBlocks {
public:
  static constexpr std::size_t every_stream = SIZE_MAX;

  void add(PoolBlock& block, const std::vector<FencePtr>& fences) {
    List::Node node = List::make_node();
    node.mapped() = {&block, fences};
    const std::lock_guard lock(mutex_);
    list_.add(std::move(node));
    // Without this, a pool with room to spare would keep an event for every block that it had lent.
    if (++adds_ % adds_per_poll == 0) poll(streams_per_poll);
  }

  /// Puts back the blocks that are idle, until `busy_streams` streams were not done.
  void collect(std::size_t busy_streams) noexcept {
    const std::lock_guard lock(mutex_);
    poll(busy_streams);
  }

  /// 0 if there is no block.
  [[nodiscard]] std::size_t largest() noexcept {
    const std::lock_guard lock(mutex_);
    std::size_t size = 0;
    for (const auto& [key, entry] : list_.entries()) size = std::max(size, entry.item->size);
    return size;
  }

  /// For the end of the pool, when no other thread can be here. It takes no lock.
  [[nodiscard]] std::vector<FencePtr> all_fences() const {
    std::vector<FencePtr> all;
    for (const auto& [key, entry] : list_.entries())
      all.insert(all.end(), entry.fences.begin(), entry.fences.end());
    return all;
  }

private:
  using List = WaitList<PoolBlock*>;

  static constexpr unsigned adds_per_poll = 16;
  static constexpr std::size_t streams_per_poll = 4;

  void poll(std::size_t busy_streams) noexcept {
    list_.poll(busy_streams, [](List::Node node) { PinnedShard::put_back(*node.mapped().item); });
  }

  Mutex<LockRank::pinned_pending> mutex_;
  List list_;
  unsigned adds_ = 0;
};

}  // namespace gpubuf::detail

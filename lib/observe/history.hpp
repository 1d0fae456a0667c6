// The latest allocations and frees of each pool, while `history` is on.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>

#include "base/scopes.hpp"
#include "observe/hooks.hpp"
#include "observe/labels.hpp"

namespace gpubuf::detail {

/// A pool owns one, so that its events end with it. Thread-safe, and safe in a CUDA callback.
class PoolHistory : Immovable {
public:
  static constexpr std::size_t most_events = 100'000;

  struct Event {
    std::chrono::steady_clock::time_point time;
    const void* data;
    std::size_t bytes;
    cudaStream_t stream;
    LabelPath label;
    bool is_free;
  };
  struct Events {
    std::deque<Event> latest;
    std::uint64_t dropped = 0;
  };

  /// `pool` is what its BlockEvents have.
  explicit PoolHistory(const void* pool) noexcept : pool_(pool) {}
  ~PoolHistory() {
    if (!forked()) Locked<All>()->by_pool.erase(pool_);
  }

  [[nodiscard]] Events events() const { return Locked<All>()->by_pool[pool_]; }

  static void record(const BlockEvent& block, LabelPath label, bool is_free) {
    if (block.pool == nullptr) return;
    const Locked<All> all;
    Events& events = all->by_pool[block.pool];
    events.latest.push_back({std::chrono::steady_clock::now(), block.data, block.bytes,
                             block.stream, std::move(label), is_free});
    if (events.latest.size() <= most_events) return;
    events.latest.pop_front();
    ++events.dropped;
  }
  /// Those of every pool.
  static void forget_all() noexcept { Locked<All>()->by_pool.clear(); }

private:
  struct All {
    Mutex<LockRank::innermost> mutex;
    std::map<const void*, Events> by_pool;
  };

  const void* pool_;
};

}  // namespace gpubuf::detail

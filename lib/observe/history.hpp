// The latest allocations and frees of each pool, while `history` is on.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>

#include "observe/hooks.hpp"
#include "observe/label_table.hpp"

namespace gpubuf::detail {

/// A pool owns one, so that its events end with it. Thread-safe, and safe in a CUDA callback.
class PoolHistory {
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
  PoolHistory(const PoolHistory&) = delete;
  PoolHistory& operator=(const PoolHistory&) = delete;
  ~PoolHistory();

  [[nodiscard]] Events events() const;

  static void record(const BlockEvent& block, LabelPath label, bool is_free);
  /// Those of every pool.
  static void forget_all() noexcept;

private:
  const void* pool_;
};

}  // namespace gpubuf::detail

// The fence of a captured graph, and what a launch of that graph needs to know.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/mutex.hpp"
#include "order/fence.hpp"

namespace gpubuf::detail {

/// Reached when the graph, its clones and its executables are all gone. Thread-safe.
class GraphFence : public Fence {
public:
  GraphFence(Context& context, std::uint64_t capture) noexcept
      : Fence(Kind::graph, context), of_capture_(capture) {}

  static GraphFence& of(const FencePtr& fence) noexcept {
    GPUBUF_ASSERT(fence->kind() == Kind::graph);
    return static_cast<GraphFence&>(*fence);
  }

  [[nodiscard]] std::uint64_t of_capture() const noexcept { return of_capture_; }

  /// What the capture has touched.
  struct Touches {
    std::vector<const void*> memory;
    /// The homes of older buffers whose earlier work the graph itself could not be made to wait
    /// for, since they were in the capture.
    std::vector<LifePtr> homes;
    /// The devices of homes that another capture kept out of reach.
    std::vector<Context*> barriers;
  };
  /// Touches are noted only between these two.
  void begin_noting() noexcept {
    const std::lock_guard lock(mutex_);
    touches_.emplace();
  }
  [[nodiscard]] Touches end_noting() noexcept {
    const std::lock_guard lock(mutex_);
    return std::exchange(touches_, std::nullopt).value_or(Touches());
  }
  /// `home` may be null.
  void note_touch(const void* memory, const LifePtr& home) {
    const std::lock_guard lock(mutex_);
    if (!touches_) return;
    touches_->memory.push_back(memory);
    if (home && std::ranges::count(touches_->homes, home) == 0) touches_->homes.push_back(home);
  }

  void note_out_of_reach(Context& device) {
    const std::lock_guard lock(mutex_);
    if (touches_ && std::ranges::count(touches_->barriers, &device) == 0)
      touches_->barriers.push_back(&device);
  }

  /// Call when the library has destroyed the graph. Until its launches have run, it is *ending*.
  void note_destroyed();
  [[nodiscard]] static bool any_ending() noexcept { return ending.load() != 0; }

  /// An event after every launch that the library has made, or null.
  [[nodiscard]] FencePtr launches() const noexcept {
    const std::lock_guard lock(mutex_);
    return launches_;
  }
  void set_launches(FencePtr event) noexcept {
    const std::lock_guard lock(mutex_);
    launches_.swap(event);
  }

private:
  static inline constinit std::atomic<std::size_t> ending{0};

  const std::uint64_t of_capture_;
  mutable Mutex<LockRank::graph_launches> mutex_;
  std::optional<Touches> touches_;
  FencePtr launches_;
};

}  // namespace gpubuf::detail

// One stream capture, and the graph that comes of it.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "base/mutex.hpp"
#include "order/fence.hpp"

namespace gpubuf::detail {

/// As a fence, it is reached when the graph, its clones and its executables are all gone, which a
/// CUDA user object tells. Thread-safe.
class Capture : public Fence {
public:
  using Clock = std::chrono::steady_clock;

  // For a capturing stream. Both need a CallScope.
  [[nodiscard]] static std::shared_ptr<Capture> on(cudaStream_t stream, Context& context);
  [[nodiscard]] static std::uint64_t id_on(cudaStream_t stream);

  static Capture& of(const FencePtr& fence) noexcept {
    GPUBUF_ASSERT(fence->kind() == Kind::graph);
    return static_cast<Capture&>(*fence);
  }

  Capture(Context& context, std::uint64_t id, cudaGraph_t graph) noexcept
      : Fence(Kind::graph, context), id_(id), graph_(graph) {}

  /// Never 0, and higher for a capture that began later.
  [[nodiscard]] std::uint64_t id() const noexcept { return id_; }

  /// Whether the graph is the body of a conditional node, which cannot wait for an event. Needs a
  /// CallScope.
  [[nodiscard]] bool is_conditional_body();
  /// Keeps an event that the graph waits for from being recorded again.
  void keep(FencePtr event) {
    const std::lock_guard lock(mutex_);
    kept_.push_back(std::move(event));
  }

  /// There is room for one object of a higher layer, which is destroyed with the graph, in a CUDA
  /// callback. Returns it, after putting `if_none` there if it was null.
  std::shared_ptr<void> attachment(std::shared_ptr<void> if_none = nullptr) noexcept {
    const std::lock_guard lock(mutex_);
    if (!attachment_) attachment_.swap(if_none);
    return attachment_;
  }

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
  void note_touch(const void* memory, const LifePtr& home = nullptr, Context* barrier = nullptr);

  // The launches that the library makes.

  struct Launch {
    FencePtr event;  // after every launch of its graph
    bool is_destroyed = false;
  };
  void note_launch(FencePtr event) const;
  void note_destroyed() const noexcept;
  /// By id, those that are not over. Its cost does not grow with the graphs that are at rest.
  [[nodiscard]] static std::map<std::uint64_t, Launch> running_launches();

  /// Whether a graph that the library has destroyed is among them.
  [[nodiscard]] static bool any_ending();

  /// When CUDA last reported the end of a graph.
  [[nodiscard]] static Clock::time_point last_end() noexcept;

private:
  static void on_graph_gone(void* argument);
  void give_to_graph();

  const std::uint64_t id_;
  const cudaGraph_t graph_;  // valid while the capture lasts
  std::atomic<std::optional<bool>> is_body_{};

  Mutex<LockRank::innermost> mutex_;  // guards the rest
  std::optional<Touches> touches_;
  std::vector<FencePtr> kept_;
  std::shared_ptr<void> attachment_;
};

}  // namespace gpubuf::detail

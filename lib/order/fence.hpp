// Something that memory can wait for: an event, or the end of a graph.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "cuda/context.hpp"
#include "order/stream_life.hpp"

namespace gpubuf::detail {

class Fence;
using FencePtr = std::shared_ptr<Fence>;

class Fence : public std::enable_shared_from_this<Fence> {
public:
  enum class Kind { event, graph };

  /// Not yet recorded. Needs a CallScope.
  static FencePtr event(Context& context);

  Fence(Kind kind, Context& context) noexcept : kind_(kind), context_(context) {}
  ~Fence();  // makes no CUDA call

  [[nodiscard]] Kind kind() const noexcept { return kind_; }
  [[nodiscard]] Context& context() const noexcept { return context_; }
  [[nodiscard]] cudaEvent_t handle() const noexcept { return event_; }
  /// The capture that the event was recorded in, or 0. Such an event must never be queried.
  [[nodiscard]] std::uint64_t capture() const noexcept { return capture_; }

  /// The nodes that such an event stands for, as from capture_tips.
  [[nodiscard]] const std::vector<cudaGraphNode_t>& nodes() const noexcept { return nodes_; }

  /// Both only while no other thread can see this fence. The second ties it to the stream's clock,
  /// so that each tells the other what has completed.
  void record(cudaStream_t stream);
  void record(cudaStream_t stream, const LifePtr& life, std::uint64_t capture);
  void signal() noexcept;

  /// Where it lies on its stream; all zero if it is not tied to a clock.
  [[nodiscard]] const StreamPoint& point() const noexcept { return point_; }
  /// Null in that case.
  [[nodiscard]] const LifePtr& life() const noexcept { return life_; }
  /// Tells a stream that now waits for this fence what it has come to follow.
  void pass_order_to(StreamLife& waiter) const noexcept;

  [[nodiscard]] bool known_reached() const noexcept {
    return reached_.load() || (life_ && life_->has_completed(point_.tick - 1));
  }
  /// For an event. Throws what CUDA reports.
  [[nodiscard]] bool query();
  /// For housekeeping, with any kind. Work on a dead or faulted device counts as over. If CUDA
  /// keeps failing to say, that is reported and a barrier stands in for the event.
  [[nodiscard]] bool reached() noexcept;

private:
  void signal_after_barrier();

  const Kind kind_;
  Context& context_;
  cudaEvent_t event_ = nullptr;
  std::uint64_t capture_ = 0;
  std::vector<cudaGraphNode_t> nodes_;
  std::atomic<bool> reached_{false};
  std::atomic<bool> unreadable_{false};
  std::atomic<int> failed_queries_{0};  // in a row
  LifePtr life_;
  StreamPoint point_;
  Predecessors predecessors_;
};

}  // namespace gpubuf::detail

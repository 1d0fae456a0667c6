// What stands behind a Graph and a GraphMemory.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <vector>

#include "graph/capture_memory.hpp"
#include "order/capture.hpp"

namespace gpubuf::detail {

/// Thread-safe.
class GraphMemoryState {
public:
  /// For a capturing stream. Needs a CallScope.
  std::shared_ptr<CaptureMemory> attach(const ActiveStream& stream, CaptureMemory::End end);

  /// Launches after the last launch. Needs a CallScope.
  void launch(cudaGraphExec_t executable, const Capture& graph, const ActiveStream& stream);

private:
  const std::shared_ptr<SharedSpaces> spaces_ = std::make_shared<SharedSpaces>();
  Mutex<LockRank::queueing> mutex_;  // held from the wait for `last_launch_` to its successor
  FencePtr last_launch_;
};

/// Complete once the capture has made it, and then only read.
class GraphState {
public:
  GraphState(Context& context, std::shared_ptr<GraphMemoryState> memory) noexcept
      : context_(context), memory_(std::move(memory)) {}
  GraphState(const GraphState&) = delete;
  GraphState& operator=(const GraphState&) = delete;
  ~GraphState();

  /// Calls `body` between the two ends of a capture, and instantiates the graph.
  void capture(StreamState& stream, void* body, void (*call)(void* body));
  void launch(const Stream& stream) const;

  [[nodiscard]] cudaGraph_t graph() const noexcept { return graph_; }
  [[nodiscard]] cudaGraphExec_t executable() const noexcept { return executable_; }

private:
  [[nodiscard]] cudaError_t end_capture(const StreamState& state) noexcept;
  void await_homes(const Capture::Touches& touches, const StreamState& origin);

  Context& context_;
  const std::shared_ptr<GraphMemoryState> memory_;
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
  FencePtr gone_;
  std::vector<FencePtr> ready_;       // what its buffers' homes had queued before the capture
  std::vector<const void*> touched_;  // an address in each of its buffers
};

}  // namespace gpubuf::detail

// The handles.
#include <gpubuf/graph.hpp>
#include <stdexcept>

#include "base/text.hpp"
#include "graph/graph_state.hpp"
#include "order/stream_table.hpp"

namespace gpubuf {

using namespace detail;

GraphMemory::GraphMemory() : state_(std::make_shared<GraphMemoryState>()) {}

void GraphMemory::attach(const Stream& stream) const {
  const StreamScope scope(stream);
  if (!scope.stream().is_capturing()) {
    throw std::invalid_argument(
        formatted("gpubuf: stream {} is not capturing; call attach after cudaStreamBeginCapture",
                  printable(stream.get())));
  }
  state_->attach(scope.stream(), CaptureMemory::End::users);
}

Graph Graph::capture(const Stream& stream, const GraphMemory& memory, void* body,
                     void (*call)(void* body)) {
  const StreamRef origin = resolve(stream);
  Graph graph;
  graph.state_ = std::make_shared<GraphState>(origin->context(), memory.state_);
  graph.state_->capture(*origin, body, call);
  return graph;
}

void Graph::launch(const Stream& stream) const {
  if (!state_) throw std::invalid_argument("gpubuf: an empty Graph cannot be launched");
  state_->launch(stream);
}

cudaGraphExec_t Graph::get() const noexcept { return state_ ? state_->executable() : nullptr; }

cudaGraph_t Graph::graph() const noexcept { return state_ ? state_->graph() : nullptr; }

}  // namespace gpubuf

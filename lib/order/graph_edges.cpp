#include "order/graph_edges.hpp"

#include <unordered_set>

#include "cuda/errors.hpp"

namespace gpubuf::detail {
namespace {

// CUDA tells of an edge that is not one of completion only to a call that can take the edge's data.
// Those of 12.2 cannot, and may get this code, which 12.2 has no name for.
constexpr int lossy_query = 913;

#if CUDART_VERSION >= 13000
constexpr auto get_dependencies = cudaGraphNodeGetDependencies;
constexpr auto get_capture_info = cudaStreamGetCaptureInfo;
#elif CUDART_VERSION >= 12030
constexpr auto get_dependencies = cudaGraphNodeGetDependencies_v2;
constexpr auto get_capture_info = cudaStreamGetCaptureInfo_v3;
#endif

bool check_query(cudaError_t result, const char* call) {
  if (consume_error(result) == lossy_query) return false;
  check(result, call);
  return true;
}

#if CUDART_VERSION >= 12030
Port port_of(const cudaGraphEdgeData& edge) noexcept {
  if (edge.from_port == cudaGraphKernelNodePortDefault) return Port::completion;
  return edge.from_port == cudaGraphKernelNodePortProgrammatic ? Port::programmatic : Port::other;
}
#endif

}  // namespace

std::optional<std::vector<Edge>> edges_into(cudaGraphNode_t node) {
  std::vector<Edge> edges;
  std::size_t count = 0;
  const auto ask = [&] {
    std::vector<cudaGraphNode_t> nodes(count);
    cudaGraphNode_t* const into = count != 0 ? nodes.data() : nullptr;
#if CUDART_VERSION >= 12030
    std::vector<cudaGraphEdgeData> data(count);
    const cudaError_t result =
        get_dependencies(node, into, count != 0 ? data.data() : nullptr, &count);
    for (std::size_t i = 0; i < nodes.size(); ++i) edges.push_back({nodes[i], port_of(data[i])});
#else
    const cudaError_t result = cudaGraphNodeGetDependencies(node, into, &count);
    for (cudaGraphNode_t const from : nodes) edges.push_back({from, Port::completion});
#endif
    return check_query(result, "cudaGraphNodeGetDependencies");
  };
  if (!ask() || (count != 0 && !ask())) return std::nullopt;
  return edges;
}

std::vector<cudaGraphNode_t> capture_tips(cudaStream_t stream, [[maybe_unused]] Edges edges) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaGraphNode_t* nodes = nullptr;
  std::size_t count = 0;
#if CUDART_VERSION >= 12030
  const cudaGraphEdgeData* data = nullptr;
  const cudaError_t result =
      get_capture_info(stream, &status, nullptr, nullptr, &nodes, &data, &count);
#else
  const cudaError_t result =
      cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &count);
#endif
  if (!check_query(result, "cudaStreamGetCaptureInfo") || status != cudaStreamCaptureStatusActive) {
    return {nullptr};
  }
  std::vector<cudaGraphNode_t> tips;
  for (std::size_t i = 0; i < count; ++i) {
#if CUDART_VERSION >= 12030
    if (edges != Edges::all && data != nullptr && port_of(data[i]) != Port::completion) continue;
#endif
    tips.push_back(nodes[i]);
  }
  return tips;
}

void add_capture_tips(cudaStream_t stream, std::vector<cudaGraphNode_t> nodes) {
  const std::vector<cudaGraphNode_t> tips = capture_tips(stream, Edges::of_completion);
  std::unordered_set<cudaGraphNode_t> seen(tips.begin(), tips.end());  // CUDA refuses one twice
  std::erase_if(nodes, [&](cudaGraphNode_t node) { return !seen.insert(node).second; });
  check(cudaStreamUpdateCaptureDependencies(stream, nodes.data(),
#if CUDART_VERSION >= 13000
                                            nullptr,
#endif
                                            nodes.size(), cudaStreamAddCaptureDependencies),
        "cudaStreamUpdateCaptureDependencies");
}

}  // namespace gpubuf::detail

#include "order/capture_order.hpp"

#include <algorithm>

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

enum class Port { completion, programmatic, other };

struct Edge {
  cudaGraphNode_t from;
  Port port;
};

#if CUDART_VERSION >= 12030
Port port_of(const cudaGraphEdgeData& edge) noexcept {
  if (edge.from_port == cudaGraphKernelNodePortDefault) return Port::completion;
  return edge.from_port == cudaGraphKernelNodePortProgrammatic ? Port::programmatic : Port::other;
}
#endif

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

}  // namespace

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

std::optional<std::vector<cudaGraphNode_t>> parents_of(cudaGraphNode_t node) {
  const std::optional<std::vector<Edge>> edges = edges_into(node);
  if (!edges) return std::nullopt;
  std::vector<cudaGraphNode_t> parents;
  for (const Edge& edge : *edges) parents.push_back(edge.from);
  return parents;
}

bool Frontier::covers(const Frontier& other) const noexcept {
  for (std::size_t chain = 0; chain < other.counts_.size(); ++chain) {
    if (other.counts_[chain] > (chain < counts_.size() ? counts_[chain] : 0)) return false;
  }
  return true;
}

void Frontier::add(const Frontier& other) {
  counts_.resize(std::max(counts_.size(), other.counts_.size()));
  for (std::size_t chain = 0; chain < other.counts_.size(); ++chain) {
    counts_[chain] = std::max(counts_[chain], other.counts_[chain]);
  }
}

std::optional<Frontier> CaptureOrder::frontier_of(std::span<const cudaGraphNode_t> nodes) {
  const std::lock_guard lock(mutex_);
  Frontier frontier;
  for (cudaGraphNode_t const node : nodes) {
    if (node == nullptr) return std::nullopt;
    frontier.add(learn(node));
  }
  return frontier;
}

bool CaptureOrder::may_outlast_children(std::span<const cudaGraphNode_t> nodes) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(
      nodes, [&](cudaGraphNode_t node) { return with_programmatic_edge_.contains(node); });
}

// Leaving parents out only makes the graph look less ordered than it is.
std::vector<cudaGraphNode_t> CaptureOrder::ordered_before(cudaGraphNode_t node) {
  std::vector<cudaGraphNode_t> parents;
  for (const Edge& edge : edges_into(node).value_or(std::vector<Edge>())) {
    if (edge.port == Port::programmatic) with_programmatic_edge_.insert(edge.from);
    if (edge.port != Port::other) parents.push_back(edge.from);
  }
  return parents;
}

void CaptureOrder::forget() noexcept {
  const std::lock_guard lock(mutex_);
  known_.clear();
}

// Parents first, with a stack of its own: a chain can be a million nodes long.
const Frontier& CaptureOrder::learn(cudaGraphNode_t node) {
  struct Visit {
    cudaGraphNode_t node;
    std::vector<cudaGraphNode_t> parents;
    std::size_t next = 0;
  };
  std::vector<Visit> path;
  if (!known_.contains(node)) path.push_back({node, ordered_before(node)});
  while (!path.empty()) {
    Visit& visit = path.back();
    if (visit.next == visit.parents.size()) {
      add_node(visit.node, visit.parents);
      path.pop_back();
    } else if (cudaGraphNode_t const parent = visit.parents[visit.next++];
               !known_.contains(parent)) {
      path.push_back({parent, ordered_before(parent)});
    }
  }
  return known_.at(node);
}

// It goes on the first chain that ends in one of its ancestors, so there are about as many chains
// as the graph has branches side by side.
void CaptureOrder::add_node(cudaGraphNode_t node, std::span<const cudaGraphNode_t> parents) {
  Frontier frontier;
  for (cudaGraphNode_t const parent : parents) frontier.add(known_.at(parent));
  std::vector<std::uint32_t>& counts = frontier.counts_;
  auto chain = static_cast<std::size_t>(
      std::ranges::mismatch(counts, chain_lengths_, std::not_equal_to()).in1 - counts.begin());
  if (chain == counts.size()) {
    chain = chain_lengths_.size();
    counts.resize(chain + 1);
    chain_lengths_.push_back(0);
  }
  counts[chain] = ++chain_lengths_[chain];
  known_.emplace(node, std::move(frontier));
}

}  // namespace gpubuf::detail

#include "order/capture_order.hpp"

#include <algorithm>

#include "cuda/errors.hpp"

namespace gpubuf::detail {
namespace {

// The edge of a programmatic launch counts as order, as it does on a stream: the later kernel waits
// for the earlier one before it touches memory. CUDA tells of such an edge only to a call that can
// take the edge's data. Those of 12.2 cannot, and may get this code, which 12.2 has no name for.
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

// Leaving parents out only makes the graph look less ordered than it is.
std::vector<cudaGraphNode_t> parents_of(cudaGraphNode_t node) {
  std::size_t count = 0;
  const auto ask = [&](cudaGraphNode_t* nodes) {
#if CUDART_VERSION >= 12030
    std::vector<cudaGraphEdgeData> edges(count);
    const cudaError_t result =
        get_dependencies(node, nodes, count != 0 ? edges.data() : nullptr, &count);
#else
    const cudaError_t result = cudaGraphNodeGetDependencies(node, nodes, &count);
#endif
    return check_query(result, "cudaGraphNodeGetDependencies");
  };
  if (!ask(nullptr) || count == 0) return {};
  std::vector<cudaGraphNode_t> parents(count);
  parents.resize(ask(parents.data()) ? count : 0);
  return parents;
}

}  // namespace

std::vector<cudaGraphNode_t> capture_tips(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaGraphNode_t* nodes = nullptr;
  std::size_t count = 0;
#if CUDART_VERSION >= 12030
  const cudaGraphEdgeData* edges = nullptr;
  const cudaError_t result =
      get_capture_info(stream, &status, nullptr, nullptr, &nodes, &edges, &count);
#else
  const cudaError_t result =
      cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &count);
#endif
  if (!check_query(result, "cudaStreamGetCaptureInfo") || status != cudaStreamCaptureStatusActive) {
    return {nullptr};
  }
  return {nodes, nodes + count};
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
  if (!known_.contains(node)) path.push_back({node, parents_of(node)});
  while (!path.empty()) {
    Visit& visit = path.back();
    if (visit.next == visit.parents.size()) {
      add_node(visit.node, visit.parents);
      path.pop_back();
    } else if (cudaGraphNode_t const parent = visit.parents[visit.next++];
               !known_.contains(parent)) {
      path.push_back({parent, parents_of(parent)});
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

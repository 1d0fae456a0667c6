#include "graph/capture_order.hpp"

#include <algorithm>

namespace gpubuf::detail {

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

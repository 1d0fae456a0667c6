// What comes before what in a graph that is being captured.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/mutex.hpp"
#include "order/graph_edges.hpp"

namespace gpubuf::detail {

/// Some nodes of one graph and all their ancestors. The graph's nodes are dealt into *chains*, in
/// which each is a descendant of the one before, so this is a count for each chain: a vector clock.
class Frontier {
public:
  /// Whether every node of `other` is one of these.
  [[nodiscard]] bool covers(const Frontier& other) const noexcept {
    for (std::size_t chain = 0; chain < other.counts_.size(); ++chain) {
      if (other.counts_[chain] > (chain < counts_.size() ? counts_[chain] : 0)) return false;
    }
    return true;
  }

  void add(const Frontier& other) {
    counts_.resize(std::max(counts_.size(), other.counts_.size()));
    for (std::size_t chain = 0; chain < other.counts_.size(); ++chain) {
      counts_[chain] = std::max(counts_[chain], other.counts_[chain]);
    }
  }

private:
  friend class CaptureOrder;

  std::vector<std::uint32_t> counts_;  // a missing one is 0
};

/// Learns the order from CUDA, so it also sees forks and joins that were made with the user's own
/// events. It asks about each node once. Thread-safe, and needs a CallScope.
class CaptureOrder {
public:
  /// Nothing if one of the nodes is null.
  [[nodiscard]] std::optional<Frontier> frontier_of(std::span<const cudaGraphNode_t> nodes) {
    const std::lock_guard lock(mutex_);
    Frontier frontier;
    for (cudaGraphNode_t const node : nodes) {
      if (node == nullptr) return std::nullopt;
      frontier.add(learn(node));
    }
    return frontier;
  }

  /// A frontier goes on across a programmatic edge, since a stream's next kernel comes after all of
  /// its earlier ones. For any other stream, the kernel that such an edge leaves may still be
  /// running.
  [[nodiscard]] bool may_outlast_children(std::span<const cudaGraphNode_t> nodes) {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(
        nodes, [&](cudaGraphNode_t node) { return with_programmatic_edge_.contains(node); });
  }

  /// For when the capture is over.
  void forget() noexcept {
    const std::lock_guard lock(mutex_);
    known_.clear();
  }

private:
  // These need mutex_.
  // Leaving parents out only makes the graph look less ordered than it is.
  [[nodiscard]] std::vector<cudaGraphNode_t> ordered_before(cudaGraphNode_t node) {
    std::vector<cudaGraphNode_t> parents;
    for (const Edge& edge : edges_into(node).value_or(std::vector<Edge>())) {
      if (edge.port == Port::programmatic) with_programmatic_edge_.insert(edge.from);
      if (edge.port != Port::other) parents.push_back(edge.from);
    }
    return parents;
  }

  // Parents first, with a stack of its own: a chain can be a million nodes long.
  const Frontier& learn(cudaGraphNode_t node) {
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
  void add_node(cudaGraphNode_t node, std::span<const cudaGraphNode_t> parents) {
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

  Mutex<LockRank::pending> mutex_;
  std::unordered_map<cudaGraphNode_t, Frontier> known_;  // each includes the node itself
  std::vector<std::uint32_t> chain_lengths_;
  std::unordered_set<cudaGraphNode_t> with_programmatic_edge_;
};

}  // namespace gpubuf::detail

// What comes before what in a graph that is being captured.
#pragma once

#include <cuda_runtime_api.h>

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
  [[nodiscard]] bool covers(const Frontier& other) const noexcept;
  void add(const Frontier& other);

private:
  friend class CaptureOrder;

  std::vector<std::uint32_t> counts_;  // a missing one is 0
};

/// Learns the order from CUDA, so it also sees forks and joins that were made with the user's own
/// events. It asks about each node once. Thread-safe, and needs a CallScope.
class CaptureOrder {
public:
  /// Nothing if one of the nodes is null.
  [[nodiscard]] std::optional<Frontier> frontier_of(std::span<const cudaGraphNode_t> nodes);
  /// A frontier goes on across a programmatic edge, since a stream's next kernel comes after all of
  /// its earlier ones. For any other stream, the kernel that such an edge leaves may still be
  /// running.
  [[nodiscard]] bool may_outlast_children(std::span<const cudaGraphNode_t> nodes);
  /// For when the capture is over.
  void forget() noexcept;

private:
  // These need mutex_.
  [[nodiscard]] std::vector<cudaGraphNode_t> ordered_before(cudaGraphNode_t node);
  const Frontier& learn(cudaGraphNode_t node);
  void add_node(cudaGraphNode_t node, std::span<const cudaGraphNode_t> parents);

  Mutex<LockRank::pending> mutex_;
  std::unordered_map<cudaGraphNode_t, Frontier> known_;  // each includes the node itself
  std::vector<std::uint32_t> chain_lengths_;
  std::unordered_set<cudaGraphNode_t> with_programmatic_edge_;
};

}  // namespace gpubuf::detail

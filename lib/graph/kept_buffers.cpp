#include "graph/kept_buffers.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "cuda/errors.hpp"
#include "graph/capture_order.hpp"

namespace gpubuf::detail {
namespace {

using Node = cudaGraphNode_t;
using Nodes = std::vector<Node>;

/// A graph, with a copy of its edges.
class GraphEditor {
public:
  explicit GraphEditor(cudaGraph_t graph) : graph_(graph) {
    std::size_t count = 0;
    check(cudaGraphGetNodes(graph, nullptr, &count), "cudaGraphGetNodes");
    Nodes nodes(count);
    check(cudaGraphGetNodes(graph, nodes.data(), &count), "cudaGraphGetNodes");
    for (const Node node : nodes) {
      const std::optional<std::vector<Edge>> parents = edges_into(node);
      if (!parents) {
        throw CudaError(cudaErrorNotSupported, "cudaGraphNodeGetDependencies",
                        "to keep a buffer of a graph with programmatic edges, build gpubuf with "
                        "CUDA 12.3 or later, or make the buffer before the capture");
      }
      if (parents->empty()) roots_.push_back(node);
      for (const Edge& edge : *parents) note_edge(edge.from, node);
    }
  }

  [[nodiscard]] const Nodes& first_roots() const noexcept { return roots_; }

  /// The first nodes that come after some of `point`, and are not among them or their ancestors.
  [[nodiscard]] Nodes after(const Nodes& point) {
    std::unordered_set<Node> before(point.begin(), point.end());
    // No descendant of a single node is its ancestor.
    for (Nodes next = point.size() > 1 ? point : Nodes(); !next.empty();) {
      const Node node = next.back();
      next.pop_back();
      for (const Node parent : parents_[node]) {
        if (before.insert(parent).second) next.push_back(parent);
      }
    }
    Nodes first;
    std::unordered_set<Node> seen(point.begin(), point.end());
    for (Nodes next = point; !next.empty();) {
      const Node node = next.back();
      next.pop_back();
      for (const Node child : children_[node]) {
        if (seen.insert(child).second) (before.contains(child) ? next : first).push_back(child);
      }
    }
    return first;
  }

  Node add_copy(void* to, const void* from, std::size_t bytes, const Nodes& parents) {
    Node node = nullptr;
    check(cudaGraphAddMemcpyNode1D(&node, graph_, parents.data(), parents.size(), to, from, bytes,
                                   cudaMemcpyDeviceToDevice),
          "cudaGraphAddMemcpyNode1D", bytes);
    for (const Node parent : parents) note_edge(parent, node);
    return node;
  }

  void add_edges(Node from, const Nodes& children) {
    for (const Node to : children) {
#if CUDART_VERSION >= 13000
      check(cudaGraphAddDependencies(graph_, &from, &to, nullptr, 1), "cudaGraphAddDependencies");
#else
      check(cudaGraphAddDependencies(graph_, &from, &to, 1), "cudaGraphAddDependencies");
#endif
      note_edge(from, to);
    }
  }

private:
  void note_edge(Node from, Node to) {
    children_[from].push_back(to);
    parents_[to].push_back(from);
  }

  cudaGraph_t graph_;
  Nodes roots_;
  std::unordered_map<Node, Nodes> parents_;
  std::unordered_map<Node, Nodes> children_;
};

}  // namespace

void save_and_restore(cudaGraph_t graph, std::vector<KeptBuffer> kept) {
  if (kept.empty()) return;
  // In this order, a restore comes only after nodes that are older than its buffer, and so use none
  // of it.
  std::ranges::sort(kept, {}, &KeptBuffer::serial);
  GraphEditor editor(graph);
  Nodes last_save;
  for (const KeptBuffer& buffer : kept) {
    const Nodes users = editor.after(buffer.made_after);
    editor.add_edges(editor.add_copy(buffer.data, buffer.backup, buffer.bytes, buffer.made_after),
                     users);
    last_save = {editor.add_copy(buffer.backup, buffer.data, buffer.bytes, last_save)};
  }
  editor.add_edges(last_save.front(), editor.first_roots());
}

}  // namespace gpubuf::detail

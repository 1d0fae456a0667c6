// Reading the edges of a graph, and those that a capture is about to add.
#pragma once

#include <cuda_runtime_api.h>

#include <optional>
#include <vector>

namespace gpubuf::detail {

/// An edge from a kernel's launch-completion or programmatic port does not wait for its end.
enum class Edges : bool { all, of_completion };

/// The nodes that the next one on a capturing stream will depend on. A null node stands for some
/// that CUDA would not tell. Needs a CallScope.
[[nodiscard]] std::vector<cudaGraphNode_t> capture_tips(cudaStream_t stream,
                                                        Edges edges = Edges::all);
/// Makes the next one depend on these too. Needs a CallScope.
void add_capture_tips(cudaStream_t stream, std::vector<cudaGraphNode_t> nodes);

enum class Port { completion, programmatic, other };

struct Edge {
  cudaGraphNode_t from;
  Port port;
};

/// Nothing if CUDA would not tell.
[[nodiscard]] std::optional<std::vector<Edge>> edges_into(cudaGraphNode_t node);

}  // namespace gpubuf::detail

// Keeping a graph's temporaries from changing a buffer that was made after them, and kept.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <vector>

namespace gpubuf::detail {

/// A buffer that lies where a temporary of its graph did.
struct KeptBuffer {
  void* data;
  void* backup;  // no node of the graph uses it
  std::size_t bytes;
  std::vector<cudaGraphNode_t> made_after;  // not empty; the temporary's uses come before these
  std::size_t serial;                       // rises from one to the next that is made
};

/// Adds nodes that save each buffer as a launch begins, and restore it at the point where it was
/// made. Needs a CallScope.
void save_and_restore(cudaGraph_t graph, std::vector<KeptBuffer> kept);

}  // namespace gpubuf::detail

// Learning when a captured graph is gone, through a CUDA user object.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>

#include "order/fence.hpp"

namespace gpubuf::detail {

struct Capture {
  std::uint64_t id;  // never 0
  cudaGraph_t graph;
};

// All of these need a CallScope.

Capture capture_on(cudaStream_t capturing_stream);

/// One GraphFence for each capture.
FencePtr watch_graph(const Capture& capture, Context& context);

/// Keeps an event that the graph waits for from being recorded again.
void keep_with_graph(const Capture& capture, Context& context, FencePtr event);

/// Each capture has room for one object of a higher layer, which is destroyed with the graph, in a
/// CUDA callback. Returns it, after putting `if_none` there if it was null.
std::shared_ptr<void> attachment_of(const Capture& capture, Context& context,
                                    std::shared_ptr<void> if_none = nullptr);

/// Whether the graph is the body of a conditional node, which cannot wait for an event.
[[nodiscard]] bool is_conditional_body(const Capture& capture, Context& context);

}  // namespace gpubuf::detail

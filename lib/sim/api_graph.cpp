// The runtime's capture, graph and user-object calls.
#include <algorithm>
#include <climits>

#include "capture.hpp"

using namespace gpubuf::sim::detail;

namespace {

std::shared_ptr<Graph> find_graph(cudaGraph_t handle) {
  require(handle != nullptr);
  return graphs().find(handle, "graph");
}

cudaError_t instantiate(const char* name, cudaGraphExec_t* result, cudaGraph_t handle,
                        unsigned long long flags) {
  return call(name, [&] {
    const auto graph = find_graph(handle);
    require(result != nullptr);
    require(!graph->is_body || !graph->is_being_captured, cudaErrorNotSupported);
    require(!graph->is_body || !(graph->has_event_nodes || graph->has_memory_nodes));
    require(!graph->has_memory_nodes || graph->executable.expired(), cudaErrorNotSupported);
    const auto executable = std::make_shared<Executable>(
        Executable{*graph, (flags & cudaGraphInstantiateFlagAutoFreeOnLaunch) != 0, {}});
    graph->executable = executable;
    *result = executables().add(executable);
  });
}

#if CUDART_VERSION >= 12030
const cudaGraphEdgeData* plain_edges(std::size_t count) {
  thread_local std::vector<cudaGraphEdgeData> edges;
  edges.resize(count);
  return edges.data();
}
#endif

}  // namespace

SIM_EXPORT cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return call("cudaStreamBeginCapture", [&] { begin_capture(find_stream(stream), mode); });
}

SIM_EXPORT cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return call("cudaStreamEndCapture", [&] {
    output(graph) = nullptr;
    *graph = end_capture(*find_stream(stream));
  });
}

SIM_EXPORT cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return call("cudaStreamIsCapturing",
              [&] { output(status) = capture_status(*find_stream(stream)); });
}

SIM_EXPORT cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                                cudaStreamCaptureStatus* status,
                                                unsigned long long* id, cudaGraph_t* graph,
                                                const cudaGraphNode_t** nodes,
#if CUDART_VERSION >= 13000
                                                const cudaGraphEdgeData** edges,
#endif
                                                std::size_t* node_count) {
  return call("cudaStreamGetCaptureInfo", [&] {
    const auto found = find_stream(stream);
    output(status) = capture_status(*found);
    if (*status != cudaStreamCaptureStatusActive) return;
    if (id != nullptr) *id = found->captured.capture->id;
    if (graph != nullptr) *graph = found->captured.capture->graph_handle;
    if (node_count != nullptr) *node_count = found->captured.nodes.size();
    if (nodes != nullptr) *nodes = tips_of(*found).data();
#if CUDART_VERSION >= 13000
    if (edges != nullptr) *edges = plain_edges(found->captured.nodes.size());
#endif
  });
}

SIM_EXPORT cudaError_t cudaGraphNodeGetDependencies(cudaGraphNode_t node, cudaGraphNode_t* nodes,
#if CUDART_VERSION >= 13000
                                                    cudaGraphEdgeData* edges,
#endif
                                                    std::size_t* count) {
  return call("cudaGraphNodeGetDependencies", [&] {
    const std::vector<cudaGraphNode_t> all = dependencies_of(node);
    output(count) = nodes != nullptr ? std::min(output(count), all.size()) : all.size();
    if (nodes != nullptr) std::copy_n(all.begin(), *count, nodes);
#if CUDART_VERSION >= 13000
    if (edges != nullptr) std::fill_n(edges, *count, cudaGraphEdgeData{});
#endif
  });
}

// The names that the same two have with edge data before CUDA 13. Every edge here is a plain one.
#if CUDART_VERSION >= 12030 && CUDART_VERSION < 13000
SIM_EXPORT cudaError_t cudaStreamGetCaptureInfo_v3(cudaStream_t stream,
                                                   cudaStreamCaptureStatus* status,
                                                   unsigned long long* id, cudaGraph_t* graph,
                                                   const cudaGraphNode_t** nodes,
                                                   const cudaGraphEdgeData** edges,
                                                   std::size_t* node_count) {
  const cudaError_t result = cudaStreamGetCaptureInfo(stream, status, id, graph, nodes, node_count);
  if (edges != nullptr && node_count != nullptr) *edges = plain_edges(*node_count);
  return result;
}

SIM_EXPORT cudaError_t cudaGraphNodeGetDependencies_v2(cudaGraphNode_t node, cudaGraphNode_t* nodes,
                                                       cudaGraphEdgeData* edges,
                                                       std::size_t* count) {
  const cudaError_t result = cudaGraphNodeGetDependencies(node, nodes, count);
  if (result == cudaSuccess && edges != nullptr) std::fill_n(edges, *count, cudaGraphEdgeData{});
  return result;
}
#endif

SIM_EXPORT cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return call("cudaThreadExchangeStreamCaptureMode", [&] { exchange_capture_mode(output(mode)); });
}

SIM_EXPORT cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                            unsigned long long flags) {
  return instantiate("cudaGraphInstantiate", executable, graph, flags);
}

SIM_EXPORT cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                                     unsigned long long flags) {
  return instantiate("cudaGraphInstantiateWithFlags", executable, graph, flags);
}

SIM_EXPORT cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return call("cudaGraphLaunch", [&] {
    launch_graph(*executables().find(executable, "executable graph"), *find_stream(stream));
  });
}

SIM_EXPORT cudaError_t cudaGraphClone(cudaGraph_t* clone, cudaGraph_t original) {
  return call("cudaGraphClone", [&] {
    auto& result = output(clone);
    const auto graph = find_graph(original);
    require(!graph->has_memory_nodes && !graph->is_body, cudaErrorNotSupported);
    result = graphs().add(std::make_shared<Graph>(*graph));
  });
}

SIM_EXPORT cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes,
                                         std::size_t* count) {
  return call("cudaGraphGetNodes", [&] {
    require(nodes == nullptr, cudaErrorNotSupported);
    output(count) = find_graph(graph)->nodes.size();
  });
}

SIM_EXPORT cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return call("cudaGraphDestroy", [&] {
    find_graph(graph);
    graphs().live.erase(graph);
  });
}

SIM_EXPORT cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return call("cudaGraphExecDestroy", [&] {
    executables().find(executable, "executable graph");
    executables().live.erase(executable);
  });
}

SIM_EXPORT cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* data,
                                            cudaHostFn_t destroy, unsigned references,
                                            unsigned flags) {
  return call("cudaUserObjectCreate", [&] {
    require(object != nullptr && flags == cudaUserObjectNoDestructorSync);
    *object = create_user_object(data, destroy, references);
  });
}

SIM_EXPORT cudaError_t cudaUserObjectRetain(cudaUserObject_t object, unsigned count) {
  return call("cudaUserObjectRetain", [&] { retain_user_object(object, count); });
}

SIM_EXPORT cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned count) {
  return call("cudaUserObjectRelease", [&] { release_user_object(object, count); });
}

SIM_EXPORT cudaError_t cudaGraphRetainUserObject(cudaGraph_t handle, cudaUserObject_t object,
                                                 unsigned count, unsigned flags) {
  return call("cudaGraphRetainUserObject", [&] {
    require(count > 0 && count <= INT_MAX && (flags == 0 || flags == cudaGraphUserObjectMove));
    const auto graph = find_graph(handle);
    auto retained = find_user_object(object);
    if (flags == cudaGraphUserObjectMove) release_user_object(object, count);
    graph->user_objects.push_back(std::move(retained));
  });
}

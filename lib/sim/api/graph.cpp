// The runtime's capture, graph and user-object calls.
#include <algorithm>
#include <climits>

#include "sim/capture.hpp"
#include "sim/work.hpp"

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
using EdgeData = cudaGraphEdgeData;

EdgeData data_of(const Edge& edge) {
  EdgeData data{};
  if (!edge.early) return data;
  data.type = cudaGraphDependencyTypeProgrammatic;
  data.from_port = *edge.early == gpubuf::sim::EarlyPort::programmatic
                       ? cudaGraphKernelNodePortProgrammatic
                       : cudaGraphKernelNodePortLaunchCompletion;
  return data;
}
#else
struct EdgeData {};

EdgeData data_of(const Edge&) { return {}; }
#endif

// A caller that takes no edge data is refused what would mislead it.
void require_plain(const std::vector<Edge>& edges) {
  constexpr auto lossy_query = static_cast<cudaError_t>(913);
  for (const Edge& edge : edges) require(!edge.early, lossy_query);
}

cudaError_t get_capture_info(cudaStream_t stream, cudaStreamCaptureStatus* status,
                             unsigned long long* id, cudaGraph_t* graph,
                             const cudaGraphNode_t** nodes, const EdgeData** edges,
                             std::size_t* node_count) {
  return call("cudaStreamGetCaptureInfo", [&] {
    const auto found = find_stream(stream);
    output(status) = capture_status(*found);
    if (*status != cudaStreamCaptureStatusActive) return;
    const std::vector<Edge>& tips = found->captured.nodes;
    if (nodes != nullptr && edges == nullptr) require_plain(tips);
    if (id != nullptr) *id = found->captured.capture->id;
    if (graph != nullptr) *graph = found->captured.capture->graph_handle;
    if (node_count != nullptr) *node_count = tips.size();
    if (nodes != nullptr) *nodes = tips_of(*found).data();
    if (edges == nullptr) return;
    thread_local std::vector<EdgeData> shown;
    shown.resize(tips.size());
    std::ranges::transform(tips, shown.begin(), data_of);
    *edges = shown.data();
  });
}

cudaError_t get_dependencies(cudaGraphNode_t node, cudaGraphNode_t* nodes, EdgeData* edges,
                             std::size_t* count) {
  return call("cudaGraphNodeGetDependencies", [&] {
    const auto [graph, index] = find_node(node);
    const std::vector<Edge>& all = graph->nodes[index].dependencies;
    if (nodes != nullptr && edges == nullptr) require_plain(all);
    output(count) = nodes != nullptr ? std::min(output(count), all.size()) : all.size();
    for (std::size_t i = 0; nodes != nullptr && i < *count; ++i) {
      nodes[i] = handle_of(*graph, all[i].node);
      if (edges != nullptr) edges[i] = data_of(all[i]);
    }
  });
}

std::size_t index_in(const std::shared_ptr<Graph>& graph, cudaGraphNode_t node) {
  const auto [its_graph, index] = find_node(node);
  require(its_graph == graph);
  return index;
}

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

// Before CUDA 13, the two that take edge data have names of their own.
#if CUDART_VERSION < 13000
SIM_EXPORT cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                                cudaStreamCaptureStatus* status,
                                                unsigned long long* id, cudaGraph_t* graph,
                                                const cudaGraphNode_t** nodes,
                                                std::size_t* node_count) {
  return get_capture_info(stream, status, id, graph, nodes, nullptr, node_count);
}

SIM_EXPORT cudaError_t cudaGraphNodeGetDependencies(cudaGraphNode_t node, cudaGraphNode_t* nodes,
                                                    std::size_t* count) {
  return get_dependencies(node, nodes, nullptr, count);
}

#define SIM_CAPTURE_INFO cudaStreamGetCaptureInfo_v3
#define SIM_DEPENDENCIES cudaGraphNodeGetDependencies_v2
#else
#define SIM_CAPTURE_INFO cudaStreamGetCaptureInfo
#define SIM_DEPENDENCIES cudaGraphNodeGetDependencies
#endif

#if CUDART_VERSION >= 12030
SIM_EXPORT cudaError_t SIM_CAPTURE_INFO(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                        unsigned long long* id, cudaGraph_t* graph,
                                        const cudaGraphNode_t** nodes,
                                        const cudaGraphEdgeData** edges, std::size_t* node_count) {
  return get_capture_info(stream, status, id, graph, nodes, edges, node_count);
}

SIM_EXPORT cudaError_t SIM_DEPENDENCIES(cudaGraphNode_t node, cudaGraphNode_t* nodes,
                                        cudaGraphEdgeData* edges, std::size_t* count) {
  return get_dependencies(node, nodes, edges, count);
}
#endif

SIM_EXPORT cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t stream,
                                                           cudaGraphNode_t* nodes,
#if CUDART_VERSION >= 13000
                                                           const cudaGraphEdgeData* edges,
#endif
                                                           std::size_t count, unsigned flags) {
  return call("cudaStreamUpdateCaptureDependencies", [&] {
    const auto found = find_stream(stream);
    require(is_capturing(*found), cudaErrorIllegalState);
#if CUDART_VERSION >= 13000
    require(edges == nullptr, cudaErrorNotSupported);
#endif
    std::vector<Edge> tips;
    if (flags == cudaStreamAddCaptureDependencies) tips = found->captured.nodes;
    for (std::size_t i = 0; i < count; ++i) {
      const Edge edge{index_in(found->captured.capture->graph, nodes[i])};
      require(std::ranges::count(tips, edge) == 0);
      tips.push_back(edge);
    }
    found->captured.nodes = std::move(tips);
  });
}

SIM_EXPORT cudaError_t cudaGraphAddMemcpyNode1D(cudaGraphNode_t* node, cudaGraph_t handle,
                                                const cudaGraphNode_t* parents, std::size_t count,
                                                void* to, const void* from, std::size_t bytes,
                                                cudaMemcpyKind kind) {
  return call("cudaGraphAddMemcpyNode1D", [&] {
    const auto graph = find_graph(handle);
    require(kind == cudaMemcpyDeviceToDevice && !graph->is_being_captured, cudaErrorNotSupported);
    require(bytes != 0);
    Work work{.name = "a copy node",
              .engine = Engine::copy,
              .extents = {{.address = address_of(from), .width = bytes},
                          {.address = address_of(to), .width = bytes, .write = true}}};
    work.run = [bytes](const std::vector<Span>& spans) {
      std::vector<std::byte> held(bytes);
      spans[0].read(0, held.data(), bytes);
      spans[1].write(0, held.data(), bytes);
    };
    // On a lane of its own, so that only its edges order it.
    Node added{
        ~graph->nodes.size(), current_device(), {}, [work](Stream& lane) { submit(lane, work); }};
    for (std::size_t i = 0; i < count; ++i)
      added.dependencies.push_back({index_in(graph, parents[i])});
    output(node) = handle_of(*graph, graph->nodes.size());
    graph->nodes.push_back(std::move(added));
  });
}

SIM_EXPORT cudaError_t cudaGraphAddDependencies(cudaGraph_t handle, const cudaGraphNode_t* from,
                                                const cudaGraphNode_t* to,
#if CUDART_VERSION >= 13000
                                                const cudaGraphEdgeData* edges,
#endif
                                                std::size_t count) {
  return call("cudaGraphAddDependencies", [&] {
    const auto graph = find_graph(handle);
    require(!graph->is_being_captured, cudaErrorNotSupported);
#if CUDART_VERSION >= 13000
    require(edges == nullptr, cudaErrorNotSupported);
#endif
    for (std::size_t i = 0; i < count; ++i) {
      const Edge edge{index_in(graph, from[i])};
      std::vector<Edge>& present = graph->nodes[index_in(graph, to[i])].dependencies;
      require(std::ranges::count(present, edge) == 0);
      present.push_back(edge);
    }
  });
}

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
    const auto found = find_graph(graph);
    const std::size_t all = found->nodes.size();
    output(count) = nodes != nullptr ? std::min(output(count), all) : all;
    for (std::size_t i = 0; nodes != nullptr && i < *count; ++i) nodes[i] = handle_of(*found, i);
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

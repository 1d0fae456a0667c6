// Stream capture, and the rules on what spoils one.
#pragma once

#include <map>

#include "sim/graph.hpp"
#include "sim/stream.hpp"

namespace gpubuf::sim::detail {

struct Capture {
  std::uint64_t id = 0;
  std::uint64_t thread = 0;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  cudaGraph_t graph_handle = nullptr;
  std::shared_ptr<Graph> graph;
  std::vector<StreamPtr> streams;                                  // by lane: the origin is first
  std::map<std::size_t, std::vector<cudaGraphNode_t>> shown_tips;  // by lane
  bool spoiled = false;
  bool ended = false;
};

void begin_capture(const StreamPtr& stream, cudaStreamCaptureMode mode);
cudaGraph_t end_capture(Stream& stream);

// For a stream that is going away.
void abandon_capture(Stream& stream);

cudaStreamCaptureStatus capture_status(const Stream& stream);
void exchange_capture_mode(cudaStreamCaptureMode& mode);

// Fails if the stream's capture is spoiled.
bool is_capturing(const Stream& stream);

void add_node(Stream& stream, Issue issue);
void join_capture(const StreamPtr& stream, const CapturePoint& point);

// A node has a handle while the graph that was captured lives.
cudaGraphNode_t handle_of(const Graph& graph, std::size_t node);
std::pair<std::shared_ptr<Graph>, std::size_t> find_node(cudaGraphNode_t handle);
const std::vector<cudaGraphNode_t>& tips_of(const Stream& stream);

// Queues the work now or, under capture, at each launch.
void dispatch(Stream& stream, Issue issue);

// Each of these spoils the captures that forbid the current call, and then fails.
[[noreturn]] void spoil(Capture& capture, const char* reason, cudaError_t code);
void forbid_unsafe_call();
void forbid_on_capturing_stream(const Stream& stream);
void forbid_on_capturing_device(int device);
void forbid_legacy_stream_in_capture(int device);

}  // namespace gpubuf::sim::detail

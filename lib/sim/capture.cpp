#include "sim/capture.hpp"

#include <algorithm>
#include <utility>

namespace gpubuf::sim::detail {
namespace {

struct Captures {
  std::vector<std::shared_ptr<Capture>> active;
  std::map<std::uint64_t, std::weak_ptr<Graph>> graphs;  // by the id of their capture
  std::uint64_t ids = 0;
};

auto& active_captures() { return immortal<Captures>().active; }

void invalidate(Capture& capture, const char* reason) {
  if (std::exchange(capture.spoiled, true)) return;
  report(ViolationKind::spoiled_capture,
         "spoils capture " + std::to_string(capture.id) + ": " + reason);
}

template <std::predicate<const Capture&> Forbids>
void spoil_each(Forbids forbids, const char* reason, cudaError_t code) {
  bool forbidden = false;
  for (const auto& capture : active_captures()) {
    if (!forbids(*capture)) continue;
    invalidate(*capture, reason);
    forbidden = true;
  }
  require(!forbidden, code);
}

bool has_blocking_stream(const Capture& capture, int device) {
  return std::ranges::any_of(capture.streams, [&](const StreamPtr& stream) {
    return stream->device == device && stream->kind == Stream::Kind::blocking;
  });
}

bool all_nodes_lead_to_origin(const Capture& capture) {
  const auto& nodes = capture.graph->nodes;
  std::vector<bool> reached(nodes.size());
  for (const Edge& edge : capture.streams.front()->captured.nodes) reached[edge.node] = true;
  for (std::size_t node = nodes.size(); node-- > 0;) {
    if (!reached[node]) return false;
    for (const Edge& edge : nodes[node].dependencies) reached[edge.node] = true;
  }
  return true;
}

// Takes a copy, since it clears the streams' pointers to the capture.
void finish(std::shared_ptr<Capture> capture) {
  capture->ended = true;
  for (const auto& stream : std::exchange(capture->streams, {})) stream->captured = {};
  std::exchange(capture->graph, nullptr)->is_being_captured = false;
  if (capture->spoiled) graphs().live.erase(capture->graph_handle);
  std::erase(active_captures(), capture);
}

constexpr int node_index_bits = 32;

void require_valid(cudaStreamCaptureMode mode) {
  require(mode == cudaStreamCaptureModeGlobal || mode == cudaStreamCaptureModeThreadLocal ||
          mode == cudaStreamCaptureModeRelaxed);
}

}  // namespace

void begin_capture(const StreamPtr& stream, cudaStreamCaptureMode mode) {
  require_valid(mode);
  require(stream->kind != Stream::Kind::legacy, cudaErrorStreamCaptureUnsupported);
  require(!stream->captured.capture, cudaErrorIllegalState);
  auto capture = std::make_shared<Capture>();
  capture->id = ++immortal<Captures>().ids;
  capture->thread = this_thread().id;
  capture->mode = mode;
  capture->graph = std::make_shared<Graph>();
  capture->graph->is_being_captured = true;
  capture->graph->capture = capture->id;
  auto& known = immortal<Captures>().graphs;
  if (capture->id % 1024 == 0)
    std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
  known[capture->id] = capture->graph;
  capture->graph_handle = graphs().add(capture->graph);
  capture->streams = {stream};
  active_captures().push_back(capture);
  stream->captured = {capture, {}};
  stream->lane = 0;
}

cudaGraph_t end_capture(Stream& stream) {
  const auto capture = stream.captured.capture;
  require(capture != nullptr, cudaErrorIllegalState);
  if (stream.lane != 0) {
    spoil(*capture, "it began on another stream", cudaErrorStreamCaptureUnmatched);
  }
  cudaError_t result = capture->spoiled ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
  if (capture->mode != cudaStreamCaptureModeRelaxed && capture->thread != this_thread().id) {
    invalidate(*capture, "it began on another thread");
    result = cudaErrorStreamCaptureWrongThread;
  } else if (!capture->spoiled && !all_nodes_lead_to_origin(*capture)) {
    invalidate(*capture, "a forked stream has not rejoined it");
    result = cudaErrorStreamCaptureUnjoined;
  }
  finish(capture);
  require(result == cudaSuccess, result);
  return capture->graph_handle;
}

void abandon_capture(Stream& stream) {
  // A forked stream may go: its nodes stay, and the end of the capture checks that they rejoined.
  if (!stream.captured.capture || stream.lane != 0) return;
  invalidate(*stream.captured.capture, "its stream is destroyed");
  finish(stream.captured.capture);
}

cudaStreamCaptureStatus capture_status(const Stream& stream) {
  if (stream.kind == Stream::Kind::legacy) {
    for (const auto& capture : active_captures()) {
      require(!has_blocking_stream(*capture, stream.device), cudaErrorStreamCaptureImplicit);
    }
  }
  const auto& capture = stream.captured.capture;
  if (!capture) return cudaStreamCaptureStatusNone;
  return capture->spoiled ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
}

void exchange_capture_mode(cudaStreamCaptureMode& mode) {
  require_valid(mode);
  std::swap(mode, this_thread().capture_mode);
}

bool is_capturing(const Stream& stream) {
  const auto& capture = stream.captured.capture;
  require(!capture || !capture->spoiled, cudaErrorStreamCaptureInvalidated);
  return capture != nullptr;
}

void add_node(Stream& stream, Issue issue) {
  auto& nodes = stream.captured.capture->graph->nodes;
  nodes.push_back({stream.lane, stream.device, stream.captured.nodes, std::move(issue)});
  stream.captured.nodes = {{nodes.size() - 1}};
}

void join_capture(const StreamPtr& stream, const CapturePoint& point) {
  auto& capture = *point.capture;
  require(!capture.ended);
  require(!capture.spoiled, cudaErrorStreamCaptureInvalidated);
  if (stream->kind == Stream::Kind::legacy) {
    spoil(capture, "the legacy stream cannot join it", cudaErrorStreamCaptureImplicit);
  }
  if (!is_capturing(*stream)) {
    stream->lane = capture.streams.size();
    capture.streams.push_back(stream);
    stream->captured.capture = point.capture;
  } else if (stream->captured.capture != point.capture) {
    constexpr const char* reason = "it cannot merge with another capture";
    invalidate(capture, reason);
    spoil(*stream->captured.capture, reason, cudaErrorStreamCaptureMerge);
  }
  auto& nodes = stream->captured.nodes;
  for (const Edge& node : point.nodes) {
    if (std::ranges::find(nodes, node) == nodes.end()) nodes.push_back(node);
  }
}

const std::vector<cudaGraphNode_t>& tips_of(const Stream& stream) {
  Capture& capture = *stream.captured.capture;
  auto& tips = capture.shown_tips[stream.lane] = {};
  for (const Edge& edge : stream.captured.nodes)
    tips.push_back(handle_of(*capture.graph, edge.node));
  return tips;
}

cudaGraphNode_t handle_of(const Graph& graph, std::size_t node) {
  return reinterpret_cast<cudaGraphNode_t>(graph.capture << node_index_bits | node);
}

std::pair<std::shared_ptr<Graph>, std::size_t> find_node(cudaGraphNode_t handle) {
  const auto bits = reinterpret_cast<std::uintptr_t>(handle);
  const auto& known = immortal<Captures>().graphs;
  const auto found = known.find(bits >> node_index_bits);
  const auto graph = found != known.end() ? found->second.lock() : nullptr;
  const std::size_t node = static_cast<std::uint32_t>(bits);
  if (!graph || node >= graph->nodes.size())
    refuse(ViolationKind::dead_handle, "names a node that is in no graph");
  return {graph, node};
}

void dispatch(Stream& stream, Issue issue) {
  if (is_capturing(stream)) return add_node(stream, std::move(issue));
  order_implicitly(stream);
  issue(stream);
}

void spoil(Capture& capture, const char* reason, cudaError_t code) {
  invalidate(capture, reason);
  fail(code);
}

void forbid_unsafe_call() {
  const auto& thread = this_thread();
  if (thread.capture_mode == cudaStreamCaptureModeRelaxed) return;
  spoil_each(
      [&](const Capture& capture) {
        if (capture.thread == thread.id) return capture.mode != cudaStreamCaptureModeRelaxed;
        return capture.mode == cudaStreamCaptureModeGlobal &&
               thread.capture_mode == cudaStreamCaptureModeGlobal;
      },
      "the call is unsafe and the thread is not in relaxed mode",
      cudaErrorStreamCaptureUnsupported);
}

void forbid_on_capturing_stream(const Stream& stream) {
  if (!stream.captured.capture) return;
  spoil(*stream.captured.capture, "the call is not allowed on a capturing stream",
        cudaErrorStreamCaptureUnsupported);
}

void forbid_on_capturing_device(int device) {
  spoil_each(
      [&](const Capture& capture) {
        return std::ranges::any_of(
            capture.streams, [&](const StreamPtr& stream) { return stream->device == device; });
      },
      "the call covers every stream of the device", cudaErrorStreamCaptureUnsupported);
}

void forbid_legacy_stream_in_capture(int device) {
  spoil_each([&](const Capture& capture) { return has_blocking_stream(capture, device); },
             "the legacy stream would wait for its blocking stream",
             cudaErrorStreamCaptureImplicit);
}

}  // namespace gpubuf::sim::detail

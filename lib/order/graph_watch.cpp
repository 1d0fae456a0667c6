#include "order/graph_watch.hpp"

#include <map>
#include <mutex>
#include <vector>

#include "cuda/errors.hpp"
#include "order/deferred.hpp"

namespace gpubuf::detail {
namespace {

struct Watch {
  FencePtr gone;
  std::vector<FencePtr> kept;
};

struct Watches {
  std::mutex mutex;  // never taken by CUDA's callback, which may run inside a call made under it
  std::map<std::uint64_t, Watch> by_capture;

  Watch& find_or_add(const Capture& capture, Context& context);
};

// Runs on a thread of the driver's, and may call no CUDA function.
void on_graph_gone(void* argument) {
  const std::unique_ptr<FencePtr> fence(static_cast<FencePtr*>(argument));
  (*fence)->signal();
  if (running()) wake_deferred();
}

Watch& Watches::find_or_add(const Capture& capture, Context& context) {
  if (const auto found = by_capture.find(capture.id); found != by_capture.end()) {
    return found->second;
  }
  std::erase_if(by_capture, [](const auto& entry) { return entry.second.gone->known_reached(); });

  const auto gone = std::make_shared<Fence>(Fence::Kind::graph, context);
  auto argument = std::make_unique<FencePtr>(gone);
  cudaUserObject_t object = nullptr;
  check(cudaUserObjectCreate(&object, argument.get(), on_graph_gone, 1,
                             cudaUserObjectNoDestructorSync),
        "cudaUserObjectCreate");
  static_cast<void>(argument.release());
  const cudaError_t result =
      consume_error(cudaGraphRetainUserObject(capture.graph, object, 1, cudaGraphUserObjectMove));
  if (result != cudaSuccess) {
    consume_error(cudaUserObjectRelease(object, 1));
    throw_cuda(result, "cudaGraphRetainUserObject", 0);
  }
  return by_capture.emplace(capture.id, Watch{gone, {}}).first->second;
}

}  // namespace

Capture capture_on(cudaStream_t capturing_stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(capturing_stream, &status, &id, &graph),
        "cudaStreamGetCaptureInfo");
  if (status != cudaStreamCaptureStatusActive) {
    throw CudaError(cudaErrorIllegalState, "cudaStreamGetCaptureInfo",
                    "the capture ended during a call on its stream");
  }
  return {id + 1, graph};
}

FencePtr watch_graph(const Capture& capture, Context& context) {
  auto& watches = immortal<Watches>();
  const std::lock_guard lock(watches.mutex);
  return watches.find_or_add(capture, context).gone;
}

void keep_with_graph(const Capture& capture, Context& context, FencePtr event) {
  auto& watches = immortal<Watches>();
  const std::lock_guard lock(watches.mutex);
  watches.find_or_add(capture, context).kept.push_back(std::move(event));
}

}  // namespace gpubuf::detail

#include "order/graph_watch.hpp"

#include <optional>
#include <unordered_map>
#include <vector>

#include "base/mutex.hpp"
#include "cuda/errors.hpp"
#include "order/deferred.hpp"
#include "order/graph_fence.hpp"

namespace gpubuf::detail {
namespace {

/// Owned by a CUDA user object that the graph, its clones and its executables hold.
struct Watch {
  FencePtr gone;
  std::vector<FencePtr> kept;
  std::optional<bool> is_body;
  std::shared_ptr<void> attachment;
};
using WatchPtr = std::shared_ptr<Watch>;

// A CUDA callback, which can run inside any call that lets go of a graph.
void on_graph_gone(void* argument) {
  const std::unique_ptr<WatchPtr> watch(static_cast<WatchPtr*>(argument));
  signal_graph_gone(*(*watch)->gone);
}

void give_to_graph(const WatchPtr& watch, cudaGraph_t graph) {
  auto argument = std::make_unique<WatchPtr>(watch);
  cudaUserObject_t object = nullptr;
  check(cudaUserObjectCreate(&object, argument.get(), on_graph_gone, 1,
                             cudaUserObjectNoDestructorSync),
        "cudaUserObjectCreate");
  static_cast<void>(argument.release());
  const cudaError_t result =
      consume_error(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  if (result != cudaSuccess) {
    consume_error(cudaUserObjectRelease(object, 1));
    throw_cuda(result, "cudaGraphRetainUserObject", 0);
  }
}

// CUDA has no query for it, but refuses both to clone and to instantiate a body. Other graphs can
// refuse the first, which is the cheaper to try.
bool ask_if_body(cudaGraph_t graph) {
  cudaGraph_t clone = nullptr;
  if (const cudaError_t result = consume_error(cudaGraphClone(&clone, graph));
      result != cudaErrorNotSupported) {
    check(result, "cudaGraphClone");
    retry_or_report([&] { check(cudaGraphDestroy(clone), "cudaGraphDestroy"); });
    return false;
  }
  cudaGraphExec_t executable = nullptr;
  const cudaError_t result = consume_error(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  if (result == cudaSuccess) {
    retry_or_report([&] { check(cudaGraphExecDestroy(executable), "cudaGraphExecDestroy"); });
  }
  return result == cudaErrorNotSupported;
}

class Watches {
public:
  /// Calls `use` on the capture's watch, under the lock that guards its fields.
  template <std::invocable<Watch&> Use>
  auto with(const Capture& capture, Context& context, Use use) {
    const std::lock_guard lock(mutex_);
    if (by_capture_.size() >= prune_at_) {
      std::erase_if(by_capture_, [](const auto& entry) { return entry.second.expired(); });
      prune_at_ = 2 * by_capture_.size() + 16;
    }
    std::weak_ptr<Watch>& known = by_capture_[capture.id];
    WatchPtr watch = known.lock();
    if (!watch) {
      watch = std::make_shared<Watch>(
          Watch{std::make_shared<GraphFence>(context, capture.id), {}, {}, {}});
      give_to_graph(watch, capture.graph);
      known = watch;
    }
    return use(*watch);
  }

private:
  Mutex<LockRank::graph_watches> mutex_;
  std::unordered_map<std::uint64_t, std::weak_ptr<Watch>> by_capture_;
  std::size_t prune_at_ = 0;
};

}  // namespace

void GraphFence::note_destroyed() {
  const FencePtr last = launches();
  if (!last || last->known_reached()) return;
  ++ending;
  const std::shared_ptr<void> counted(this, [](void*) { --ending; });
  defer({{last}, {}}, [counted] {});
}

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
  return immortal<Watches>().with(capture, context, [](Watch& watch) { return watch.gone; });
}

void keep_with_graph(const Capture& capture, Context& context, FencePtr event) {
  immortal<Watches>().with(capture, context,
                           [&](Watch& watch) { watch.kept.push_back(std::move(event)); });
}

std::shared_ptr<void> attachment_of(const Capture& capture, Context& context,
                                    std::shared_ptr<void> if_none) {
  return immortal<Watches>().with(capture, context, [&](Watch& watch) {
    if (!watch.attachment) watch.attachment = std::move(if_none);
    return watch.attachment;
  });
}

bool is_conditional_body(const Capture& capture, Context& context) {
  return immortal<Watches>().with(capture, context, [&](Watch& watch) {
    if (!watch.is_body) watch.is_body = ask_if_body(capture.graph);
    return *watch.is_body;
  });
}

}  // namespace gpubuf::detail

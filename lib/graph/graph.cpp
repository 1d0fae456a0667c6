// Graph and GraphMemory: capturing, and launching one graph after another.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <exception>
#include <gpubuf/graph.hpp>
#include <memory>
#include <vector>

#include "base/text.hpp"
#include "graph/capture_memory.hpp"
#include "lifetime/sleepers.hpp"
#include "order/capture.hpp"
#include "order/stream_table.hpp"

namespace gpubuf {
namespace detail {
namespace {

bool is_follow_up(cudaError_t code) noexcept {
  return code == cudaSuccess || code == cudaErrorStreamCaptureInvalidated;
}

// Whether an exception says no more than that the capture had been spoiled.
bool is_follow_up(const std::exception_ptr& error) noexcept {
  try {
    std::rethrow_exception(error);
  } catch (const CudaError& cuda) {
    return is_follow_up(cuda.code());
  } catch (...) {
    return false;
  }
}

// CUDA does not say which call it was. But that one failed, and its code tells its kind.
[[noreturn]] void throw_spoiled(cudaError_t result, cudaError_t left_by_body) {
  const cudaError_t cause = is_follow_up(result) ? left_by_body : result;
  const char* what = "made a CUDA call that cannot be captured";
  if (cause == cudaErrorStreamCaptureUnjoined) {
    what = "forked a stream that did not join the capturing one again; end it with Stream::wait";
  } else if (cause == cudaErrorStreamCaptureImplicit) {
    what = "used the legacy stream, as cudaMemcpy, cudaMemset and a launch on stream 0 do";
  } else if (cause == cudaErrorStreamCaptureUnsupported || is_follow_up(cause)) {
    what =
        "waited for the GPU or allocated through CUDA, as cudaStreamSynchronize, "
        "cudaDeviceSynchronize, cudaMalloc and cudaFree do";
  } else if (cause == cudaErrorCapturedEvent) {
    what = "called cudaEventSynchronize or cudaEventQuery on a captured event";
  } else if (cause == cudaErrorStreamCaptureIsolation || cause == cudaErrorStreamCaptureMerge) {
    what = "called cudaStreamWaitEvent on an event from outside the capture; use Stream::wait";
  }
  throw CudaError(result, "Graph::capture",
                  is_follow_up(cause)
                      ? formatted("the capture was spoiled, most likely because the body {}", what)
                      : formatted("the capture was spoiled with {}: the body {}",
                                  cudaGetErrorName(cause), what));
}

void destroy(Context& context, cudaGraph_t graph, cudaGraphExec_t executable) noexcept {
  if (!running() || graph == nullptr) return;
  retry_or_report([&] {
    const Context::Status status = context.status();
    if (status == Context::Status::dead) return;
    if (status == Context::Status::in_callback)
      return defer({}, [=, &context] { destroy(context, graph, executable); });
    const CallScope scope(context);
    if (executable != nullptr) check(cudaGraphExecDestroy(executable), "cudaGraphExecDestroy");
    executable = nullptr;
    if (graph != nullptr) check(cudaGraphDestroy(graph), "cudaGraphDestroy");
  });
}

}  // namespace

/// Thread-safe.
class GraphMemoryState {
public:
  /// For a capturing stream. Needs a CallScope.
  std::shared_ptr<CaptureMemory> attach(const ActiveStream& stream, CaptureMemory::End end) {
    std::shared_ptr<CaptureMemory> memory = CaptureMemory::make_for(stream);
    if (memory->attach(spaces_, end)) return memory;
    refuse("the capture on stream {} has another GraphMemory", printable(stream.handle()));
  }

  /// Launches after the last launch. Needs a CallScope.
  void launch(cudaGraphExec_t executable, const Capture& graph, const ActiveStream& stream) {
    FencePtr after = Fence::event(stream.context());
    const LifePtr& life = stream.state().life();
    const std::lock_guard lock(mutex_);
    if (last_launch_ && last_launch_->point().life != life->serial()) stream.wait(last_launch_);
    check(cudaGraphLaunch(executable, stream.handle()), "cudaGraphLaunch");
    const bool is_noted = retry_or_report([&] { after->record(stream.handle(), life, 0); }) &&
                          retry_or_report([&] { graph.note_launch(after); });
    if (!is_noted) {
      stream.synchronize();
      after = nullptr;
    }
    last_launch_ = std::move(after);
  }

private:
  const std::shared_ptr<SharedSpaces> spaces_ = std::make_shared<SharedSpaces>();
  Mutex<LockRank::queueing> mutex_;  // held from the wait for `last_launch_` to its successor
  FencePtr last_launch_;
};

/// Complete once the capture has made it, and then only read.
class GraphState : Immovable {
public:
  GraphState(Context& context, std::shared_ptr<GraphMemoryState> memory) noexcept
      : context_(context), memory_(std::move(memory)) {}
  ~GraphState() {
    if (gone_ && running()) Capture::of(gone_).note_destroyed();
    destroy(context_, graph_, executable_);
  }

  /// Calls `body` between the two ends of a capture, and instantiates the graph.
  void capture(StreamState& stream, void* body, void (*call)(void* body)) {
    cudaStream_t const handle = stream.handle();
    refuse_if(handle == cudaStreamLegacy,
              "CUDA cannot capture the legacy stream; use one from Stream::create");
    {
      const CallScope scope(context_);
      const ActiveStream live(stream);
      live.require_live("Graph::capture");
      ready_.push_back(live.record());
      // The capture can then have what the same work has just freed, eagerly.
      if (stream.life()->has_unmarked_frees()) stream.mark();
    }
    std::shared_ptr<CaptureMemory> memory;
    std::exception_ptr error;
    {
      // This thread's mistakes spoil the capture, and other threads' calls do not.
      const ContextScope scope(context_.handle());
      auto lock = stream.hold_off_records();
      check(cudaStreamBeginCapture(handle, cudaStreamCaptureModeThreadLocal),
            "cudaStreamBeginCapture");
      lock.unlock();
      const auto undo = on_throw([&] { static_cast<void>(end_capture(stream)); });
      const RelaxedCapture relaxed;
      const ActiveStream capturing(stream);
      gone_ = capturing.graph_fence();
      Capture::of(gone_).begin_noting();
      memory = memory_->attach(capturing, CaptureMemory::End::ours);
    }
    try {
      call(body);
    } catch (...) {
      error = std::current_exception();
    }
    const cudaError_t left_by_body = cudaPeekAtLastError();
    std::optional<ContextScope> entered;
    retry_or_report([&] { entered.emplace(context_.handle()); });
    const cudaError_t result = end_capture(stream);
    memory->order().forget();
    Capture::Touches touches = Capture::of(gone_).end_noting();
    // Also after a failure, since the body may have kept buffers all the same.
    std::vector<KeptBuffer> overlapped;
    try {
      const RelaxedCapture relaxed;
      overlapped = memory->settle();
    } catch (...) {
      if (!error && result == cudaSuccess) throw;
    }
    if (error && (result == cudaSuccess || !is_follow_up(error))) std::rethrow_exception(error);
    if (result != cudaSuccess) throw_spoiled(result, left_by_body);

    const RelaxedCapture relaxed;
    save_and_restore(graph_, std::move(overlapped));
    // The flag is for a MallocAsync buffer that is kept: a second launch would be refused.
    check(cudaGraphInstantiateWithFlags(&executable_, graph_,
                                        cudaGraphInstantiateFlagAutoFreeOnLaunch),
          "cudaGraphInstantiate");
    await_homes(touches, stream);
    touched_ = std::move(touches.memory);
    std::ranges::sort(touched_);
    touched_.erase(std::unique(touched_.begin(), touched_.end()), touched_.end());
    touched_.shrink_to_fit();
  }

  void launch(const Stream& stream) const {
    const StreamScope scope(stream);
    context_.require_alive();
    const ActiveStream& active = scope.stream();
    active.require_live("Graph::launch");
    if (Sleeper::any()) std::ranges::for_each(touched_, Sleeper::require_awake);
    for (const FencePtr& fence : ready_) {
      const bool is_own = fence->point().life == active.state().life()->serial();
      if (!is_own && !fence->reached()) active.wait(fence);
    }
    memory_->launch(executable_, Capture::of(gone_), active);
  }

  [[nodiscard]] cudaGraph_t graph() const noexcept { return graph_; }
  [[nodiscard]] cudaGraphExec_t executable() const noexcept { return executable_; }

private:
  [[nodiscard]] cudaError_t end_capture(const StreamState& state) noexcept {
    cudaStream_t const stream = state.handle();
    const auto lock = state.hold_off_records();
    cudaError_t result = cudaSuccess;
    retry_or_report([&] {
      result = consume_error(cudaStreamEndCapture(stream, &graph_));
      cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
      if (result != cudaSuccess) consume_error(cudaStreamIsCapturing(stream, &status));
      if (status != cudaStreamCaptureStatusNone) throw_cuda(result, "cudaStreamEndCapture", 0);
    });
    return result;
  }

  void await_homes(const Capture::Touches& touches, const StreamState& origin) {
    for (Context* const context : touches.barriers) context->await_device();
    for (const LifePtr& life : touches.homes) {
      if (life == origin.life()) continue;
      const CallScope scope(life->context());
      if (FencePtr fence = life->state().fence_life(*life)) {
        ready_.push_back(std::move(fence));
      } else {
        life->context().barrier();  // a raw stream that may be gone, or one in another capture
      }
    }
  }

  Context& context_;
  const std::shared_ptr<GraphMemoryState> memory_;
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
  FencePtr gone_;
  std::vector<FencePtr> ready_;       // what its buffers' homes had queued before the capture
  std::vector<const void*> touched_;  // an address in each of its buffers
};

}  // namespace detail

using namespace detail;

GraphMemory::GraphMemory() : state_(std::make_shared<GraphMemoryState>()) {}

void GraphMemory::attach(const Stream& stream) const {
  const StreamScope scope(stream);
  refuse_if(!scope.stream().is_capturing(),
            "stream {} is not capturing; call attach after cudaStreamBeginCapture",
            printable(stream.get()));
  state_->attach(scope.stream(), CaptureMemory::End::users);
}

Graph Graph::capture(const Stream& stream, const GraphMemory& memory, void* body,
                     void (*call)(void* body)) {
  const StreamRef origin = resolve(stream);
  Graph graph;
  graph.state_ = std::make_shared<GraphState>(origin->context(), memory.state_);
  graph.state_->capture(*origin, body, call);
  return graph;
}

void Graph::launch(const Stream& stream) const {
  refuse_if(!state_, "an empty Graph cannot be launched");
  state_->launch(stream);
}

cudaGraphExec_t Graph::get() const noexcept { return state_ ? state_->executable() : nullptr; }

cudaGraph_t Graph::graph() const noexcept { return state_ ? state_->graph() : nullptr; }

}  // namespace gpubuf

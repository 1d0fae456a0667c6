#include "order/capture.hpp"

#include <unordered_map>

#include "order/deferred.hpp"

namespace gpubuf::detail {
namespace {

struct Captures {
  Mutex<LockRank::driver> mutex;
  std::unordered_map<std::uint64_t, std::weak_ptr<Capture>> by_id;
  std::size_t prune_at = 0;
};

struct Launches {
  Mutex<LockRank::innermost> mutex;
  std::map<std::uint64_t, Capture::Launch> by_id;
  std::atomic<Capture::Clock::time_point> last_end{};
};

std::pair<std::uint64_t, cudaGraph_t> id_and_graph_on(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(stream, &status, &id, &graph), "cudaStreamGetCaptureInfo");
  if (status != cudaStreamCaptureStatusActive) {
    throw CudaError(cudaErrorIllegalState, "cudaStreamGetCaptureInfo",
                    "the capture ended during a call on its stream");
  }
  return {id + 1, graph};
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

}  // namespace

std::uint64_t Capture::id_on(cudaStream_t stream) { return id_and_graph_on(stream).first; }

std::shared_ptr<Capture> Capture::on(cudaStream_t stream, Context& context) {
  const auto [id, graph] = id_and_graph_on(stream);
  const Locked<Captures> all;
  if (all->by_id.size() >= all->prune_at) {
    std::erase_if(all->by_id, [](const auto& entry) { return entry.second.expired(); });
    all->prune_at = 2 * all->by_id.size() + 16;
  }
  std::weak_ptr<Capture>& known = all->by_id[id];
  std::shared_ptr<Capture> capture = known.lock();
  if (capture) return capture;
  capture = std::make_shared<Capture>(context, id, graph);
  capture->give_to_graph();
  known = capture;
  return capture;
}

void Capture::give_to_graph() {
  auto argument = std::make_unique<FencePtr>(shared_from_this());
  cudaUserObject_t object = nullptr;
  check(cudaUserObjectCreate(&object, argument.get(), on_graph_gone, 1,
                             cudaUserObjectNoDestructorSync),
        "cudaUserObjectCreate");
  static_cast<void>(argument.release());
  const cudaError_t result =
      consume_error(cudaGraphRetainUserObject(graph_, object, 1, cudaGraphUserObjectMove));
  if (result != cudaSuccess) {
    consume_error(cudaUserObjectRelease(object, 1));
    throw_cuda(result, "cudaGraphRetainUserObject", 0);
  }
}

// A CUDA callback, which can run inside any call that lets go of a graph. Nothing else uses what it
// takes out once the capture is over.
void Capture::on_graph_gone(void* argument) {
  const std::unique_ptr<FencePtr> fence(static_cast<FencePtr*>(argument));
  Capture& capture = of(*fence);
  immortal<Launches>().last_end.store(Clock::now());
  signal_graph_gone(capture);
  capture.kept_.clear();
  capture.attachment_.reset();
  if (forked()) return;
  const auto launch = Locked<Launches>()->by_id.extract(capture.id_);  // goes after the lock
}

bool Capture::is_conditional_body() {
  if (!is_body_.load()) is_body_.store(ask_if_body(graph_));
  return *is_body_.load();
}

void Capture::note_touch(const void* memory, const LifePtr& home, Context* barrier) {
  const auto add_once = [](auto& list, const auto& item) {
    if (item != nullptr && std::ranges::count(list, item) == 0) list.push_back(item);
  };
  const std::lock_guard lock(mutex_);
  if (!touches_) return;
  touches_->memory.push_back(memory);
  add_once(touches_->homes, home);
  add_once(touches_->barriers, barrier);
}

void Capture::note_launch(FencePtr event) const {
  Locked<Launches>()->by_id[id_].event.swap(event);
}

void Capture::note_destroyed() const noexcept {
  const Locked<Launches> launches;
  if (const auto found = launches->by_id.find(id_); found != launches->by_id.end())
    found->second.is_destroyed = true;
}

std::map<std::uint64_t, Capture::Launch> Capture::running_launches() {
  std::map<std::uint64_t, Launch> running =
      Locked<Launches>()->by_id;  // a copy, to ask CUDA unlocked
  std::erase_if(running, [&](const auto& entry) {
    if (!entry.second.event->reached()) return false;
    const Locked<Launches> launches;
    const auto found = launches->by_id.find(entry.first);
    if (found != launches->by_id.end() && found->second.event == entry.second.event)
      launches->by_id.erase(found);
    return true;
  });
  return running;
}

bool Capture::any_ending() {
  return std::ranges::any_of(running_launches(),
                             [](const auto& entry) { return entry.second.is_destroyed; });
}

Capture::Clock::time_point Capture::last_end() noexcept {
  return immortal<Launches>().last_end.load();
}

}  // namespace gpubuf::detail

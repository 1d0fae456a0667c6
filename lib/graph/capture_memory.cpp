#include "graph/capture_memory.hpp"

#include "order/graph_fence.hpp"
#include "order/graph_watch.hpp"

namespace gpubuf::detail {

std::shared_ptr<GraphSpace> SharedSpaces::in(DevicePoolState& pool) {
  std::shared_ptr<GraphSpace> made;  // if it is not needed, it goes after the lock
  while (true) {
    std::unique_lock lock(mutex_);
    std::weak_ptr<GraphSpace>& known = spaces_[&pool];
    if (std::shared_ptr<GraphSpace> space = known.lock()) return space;
    if (made) return known = made, made;
    std::erase_if(spaces_, [](const auto& entry) { return entry.second.expired(); });
    lock.unlock();
    made = std::make_shared<GraphSpace>(pool);
  }
}

std::shared_ptr<CaptureMemory> CaptureMemory::of(const ActiveStream& stream) {
  return std::static_pointer_cast<CaptureMemory>(
      attachment_of(capture_on(stream.handle()), stream.context()));
}

std::shared_ptr<CaptureMemory> CaptureMemory::make_for(const ActiveStream& stream) {
  return std::static_pointer_cast<CaptureMemory>(attachment_of(
      capture_on(stream.handle()), stream.context(), std::make_shared<CaptureMemory>()));
}

bool CaptureMemory::attach(std::shared_ptr<SharedSpaces> spaces, End end) {
  const std::lock_guard lock(mutex_);
  if (end_ != End::unattached) return spaces == spaces_;
  spaces_.swap(spaces);
  end_ = end;
  return true;
}

std::shared_ptr<GraphWindow> CaptureMemory::window_for(const std::shared_ptr<GraphSpace>& space,
                                                       Mode mode, const GraphSpace::Run& run,
                                                       const heap::Range& block,
                                                       const FencePtr& graph) {
  const bool is_for_all = mode != Mode::private_at_once;
  std::unique_lock lock(mutex_);
  if (auto known = windows_[{space.get(), run.get()}].lock(); known && is_for_all) return known;
  lock.unlock();
  auto window = Holder::share(std::make_unique<GraphWindow>(space, mode, run, block));
  defer({{graph}, {}}, [window] {
    const LivingScope scope(window->pool().context());
    window->end_graph();
  });
  lock.lock();
  std::weak_ptr<GraphWindow>& known = windows_[{space.get(), run.get()}];
  if (is_for_all && known.expired()) known = window;
  return is_for_all ? known.lock() : window;
}

PoolBlock* CaptureMemory::allocate(DevicePoolState& pool, const Request& request,
                                   const ActiveStream& stream) {
  std::unique_lock lock(mutex_);
  const End end = end_;
  const std::shared_ptr<SharedSpaces> shared = spaces_;
  lock.unlock();
  const bool is_for_run = GraphSpace::is_for_run(pool, request);
  Mode mode = Mode::until_settled;
  if (end != End::ours) mode = request.is_bare ? Mode::bare : Mode::private_at_once;
  if (mode == Mode::private_at_once && (end == End::unattached || !is_for_run)) return nullptr;
  const bool shares = shared && (is_for_run || mode == Mode::bare);
  const std::shared_ptr<GraphSpace> space = (shares ? *shared : own_spaces_).in(pool);
  lock.lock();
  GraphSpace::Visit& visit = visits_[space.get()];
  lock.unlock();

  const FencePtr graph = stream.graph_fence();
  auto uses = std::make_unique<UseSet>();
  uses->add_graph(graph);
  std::vector<cudaGraphNode_t> tips = capture_tips(stream.handle(), Edges::of_completion);
  std::optional<Frontier> ancestors = order_.frontier_of(tips);
  if (!ancestors) tips.clear();
  CapturePlace place{GraphFence::of(graph).of_capture(),        order_,
                     stream.state().life()->serial(),           std::move(tips),
                     std::move(ancestors).value_or(Frontier()), true};

  GraphSpace::Run run;
  const Spot spot = space->take(request, place, visit, run);
  PoolBlock* block = nullptr;
  try {
    const auto window = window_for(space, mode, run, {spot.address, request.size}, graph);
    block = &window->add_block(request, spot, place, stream);
  } catch (...) {
    space->give_back(run, spot.address, request.size, {place.capture, place.ancestors, place.tips});
    throw;
  }
  block->uses.store(uses.release());
  // Either may be the one that has a page, which is what tells that the pool sleeps.
  for (const void* const touched : {block->data, to_pointer(spot.address)})
    run_or_report([&] { GraphFence::of(graph).note_touch(touched, nullptr); });
  return block;
}

std::vector<KeptBuffer> CaptureMemory::settle() {
  std::unique_lock lock(mutex_);
  const auto windows = windows_;
  lock.unlock();
  std::vector<KeptBuffer> overlapped;
  for (const auto& [key, known] : windows) {
    if (const auto window = known.lock()) window->settle(overlapped);
  }
  return overlapped;
}

PoolBlock& allocate_in_capture(DevicePoolState& pool, const Request& request,
                               const ActiveStream& stream) {
  const auto memory = request.is_bare ? CaptureMemory::make_for(stream) : CaptureMemory::of(stream);
  PoolBlock* const block = memory ? memory->allocate(pool, request, stream) : nullptr;
  return block != nullptr ? *block : pool.allocate_for_graph(request, stream);
}

}  // namespace gpubuf::detail

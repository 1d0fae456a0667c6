#include "graph/capture_memory.hpp"

namespace gpubuf::detail {

std::shared_ptr<GraphWindow> CaptureMemory::window_for(const std::shared_ptr<GraphSpace>& space,
                                                       Mode mode, const GraphSpace::Strip& strip,
                                                       const heap::Range& block,
                                                       const FencePtr& graph) {
  const bool is_for_all = mode != Mode::private_at_once;
  std::unique_lock lock(mutex_);
  if (auto known = windows_[{space.get(), strip.get()}].lock(); known && is_for_all) return known;
  lock.unlock();
  auto window = SpaceOwner::share(std::make_unique<GraphWindow>(space, mode, strip, block));
  defer({{graph}, {}}, [window] {
    const LivingScope scope(window->pool().context());
    window->end_graph();
  });
  lock.lock();
  std::weak_ptr<GraphWindow>& known = windows_[{space.get(), strip.get()}];
  if (is_for_all && known.expired()) known = window;
  return is_for_all ? known.lock() : window;
}

CapturePlace CaptureMemory::place_of(const ActiveStream& stream, std::uint64_t capture) {
  std::vector<cudaGraphNode_t> tips = capture_tips(stream.handle(), Edges::of_completion);
  std::optional<Frontier> ancestors = order_.frontier_of(tips);
  if (!ancestors) tips.clear();
  return {capture,         &order_,         stream.state().life()->serial(),
          stream.handle(), std::move(tips), std::move(ancestors).value_or(Frontier())};
}

// As outside a capture, a stream that runs far ahead, or finds the pool full, waits for the oldest
// round of its own blocks. Here that is an edge.
bool CaptureMemory::wait_for_oldest(GraphSpace& space, GraphSpace::Visit& visit,
                                    const Request& request, const CapturePlace& place,
                                    const ActiveStream& stream) {
  std::unique_lock lock(mutex_);
  std::deque<Aside>& aside = aside_[{&space, stream.handle()}];
  std::erase_if(aside, [&](const Aside& each) { return place.ancestors.covers(*each.use->nodes); });
  if (aside.empty()) return false;
  const bool is_far_ahead = SetAside::is_far_ahead(aside);
  lock.unlock();
  if (!is_far_ahead && space.can_grow_for(request, place, visit)) return false;

  std::vector<cudaGraphNode_t> nodes;
  lock.lock();
  for (const std::uint64_t round = aside.empty() ? 0 : aside.front().round;
       !aside.empty() && aside.front().round == round; aside.pop_front())
    nodes.insert(nodes.end(), aside.front().use->tips.begin(), aside.front().use->tips.end());
  lock.unlock();
  add_capture_tips(stream.handle(), std::move(nodes));
  return true;
}

PoolBlock* CaptureMemory::allocate(DevicePoolState& pool, const Request& request,
                                   const ActiveStream& stream) {
  std::unique_lock lock(mutex_);
  const End end = end_;
  const std::shared_ptr<SharedSpaces> shared = spaces_;
  lock.unlock();
  const bool is_for_strip = GraphSpace::is_for_strip(pool, request);
  Mode mode = Mode::until_settled;
  if (end != End::ours) mode = request.is_bare ? Mode::bare : Mode::private_at_once;
  if (mode == Mode::private_at_once && (end == End::unattached || !is_for_strip)) return nullptr;
  const bool shares = shared && (is_for_strip || mode == Mode::bare);
  const std::shared_ptr<GraphSpace> space = (shares ? *shared : own_spaces_).in(pool, shares);
  lock.lock();
  GraphSpace::Visit& visit = visits_[space.get()];
  ++allocations_;
  lock.unlock();

  const FencePtr graph = stream.graph_fence();
  auto uses = std::make_unique<UseSet>();
  uses->add_graph(graph);
  CapturePlace place = place_of(stream, Capture::of(graph).id());
  GraphSpace::Strip strip;
  std::optional<Spot> free = space->take_free(request, place, visit, strip);
  while (!free && wait_for_oldest(*space, visit, request, place, stream)) {
    place = place_of(stream, place.capture);
    free = space->take_free(request, place, visit, strip);
  }
  const Spot spot = free ? *free : space->take(request, place, visit, strip);

  OnExit undo([&] {
    run_or_report([&] {
      space->give_back(
          spot.address, request.size,
          std::make_shared<LastUse>(LastUse{place.capture, place.ancestors, place.tips}));
    });
  });
  PoolBlock* const block = &window_for(space, mode, strip, {spot.address, request.size}, graph)
                                ->add_block(request, spot, place, stream);
  undo.cancel();
  block->uses.store(uses.release());
  // Either may be the one that has a page, which is what tells that the pool sleeps.
  for (const void* const touched : {block->data, to_pointer(spot.address)})
    run_or_report([&] { Capture::of(graph).note_touch(touched); });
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

#include "pool/capture_memory.hpp"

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
    made = Holder::share(std::make_unique<GraphSpace>(pool));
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

bool CaptureMemory::attach(std::shared_ptr<SharedSpaces> spaces, FencePtr before) {
  const std::lock_guard lock(mutex_);
  if (is_attached_.exchange(true)) return spaces == spaces_;
  spaces_.swap(spaces);
  before_.swap(before);
  return true;
}

PoolBlock& CaptureMemory::allocate(DevicePoolState& pool, const Request& request,
                                   const ActiveStream& stream) {
  const FencePtr graph = stream.graph_fence();
  std::unique_lock lock(mutex_);
  const std::shared_ptr<SharedSpaces> spaces = spaces_;
  const FencePtr before = before_;
  lock.unlock();
  const std::shared_ptr<GraphSpace> space = spaces->in(pool);
  lock.lock();
  const bool is_first = !visits_.contains(space.get());
  lock.unlock();
  if (is_first) defer({{graph}, {}}, [space] {});  // which keeps the space until the graph is gone
  lock.lock();
  GraphSpace::Visit& visit = visits_[space.get()];
  lock.unlock();

  auto uses = std::make_unique<UseSet>();
  uses->add_graph(graph);
  const CapturePlace place{GraphFence::of(graph).of_capture(),
                           order_.frontier_of(capture_tips(stream.handle())).value_or(Frontier()),
                           true};
  // Seeing the event reached makes idle what the stream had freed before the capture.
  const bool is_behind = before && !before->reached();
  const auto take = [&]() -> PoolBlock& {
    try {
      return space->allocate(request, stream, place, visit);
    } catch (const OutOfMemory&) {
      if (!is_behind) throw;
    }
    while (!before->reached()) pause_at_limit();
    return space->allocate(request, stream, place, visit);
  };
  PoolBlock& block = take();
  block.uses.store(uses.release());
  run_or_report([&] { GraphFence::of(graph).note_touch(block.data, nullptr); });
  return block;
}

}  // namespace gpubuf::detail

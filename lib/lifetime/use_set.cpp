#include "lifetime/use_set.hpp"

#include "lifetime/record.hpp"
#include "order/capture.hpp"
#include "order/graph_edges.hpp"

namespace gpubuf::detail {

UseSet::Use& UseSet::use_of(const StreamState& stream) {
  const std::uint64_t life = stream.life()->serial();
  if (const auto found = uses_.find(life); found != uses_.end()) return found->second;
  // A long-lived buffer may meet any number of short-lived streams.
  if (uses_.size() >= prune_at_) {
    const bool in_graph = has_graph(0);
    std::erase_if(uses_, [&](const auto& entry) {
      const Use& use = entry.second;
      return !use.open && use.calls == 0 && !(use.captured && in_graph) &&
             (!use.fence || use.fence->reached());
    });
    prune_at_ = std::max(prune_at_, 2 * uses_.size());
  }
  return uses_[life];
}

void UseSet::add_graph(FencePtr graph) {
  const std::uint64_t id = Capture::of(graph).id();
  const std::lock_guard lock(mutex_);
  if (graphs_.size() > prune_graphs_at_) {
    std::erase_if(graphs_, [](const auto& entry) { return entry.second->known_reached(); });
    prune_graphs_at_ = 2 * graphs_.size();
  }
  graphs_.try_emplace(id, std::move(graph));
  first_new_graph_ = std::min(first_new_graph_, id);
}

std::vector<FencePtr> UseSet::take_new_graphs() {
  std::vector<FencePtr> graphs;
  const std::lock_guard lock(mutex_);
  for (auto entry = graphs_.lower_bound(first_new_graph_); entry != graphs_.end(); ++entry)
    graphs.push_back(entry->second);
  first_new_graph_ = UINT64_MAX;
  return graphs;
}

bool UseSet::has_graph(std::uint64_t except) noexcept {
  for (auto entry = graphs_.begin(); entry != graphs_.end();) {
    if (entry->first != except && !entry->second->reached()) return true;
    entry = entry->first != except ? graphs_.erase(entry) : std::next(entry);
  }
  return false;
}

void UseSet::begin_call(const AllocationRecord& record, const ActiveStream& stream) {
  GPUBUF_ASSERT(record.home != &stream.state());
  const std::lock_guard lock(mutex_);
  Use& use = use_of(stream.state());
  if (record.home != nullptr && !use.saw_ready) await_ready(record, stream, use);
  ++use.calls;
  was_used_live_ |= stream.is_live();
}

// The home is fenced only now, so that allocating needs no event. That waits for more than the
// memory's earlier owner, which is why it is done once.
void UseSet::await_ready(const AllocationRecord& record, const ActiveStream& stream, Use& use) {
  StreamState& home = *record.home;
  if (!ready_) ready_ = home.try_record();
  if (ready_) {
    stream.wait(ready_);
    use.saw_ready = stream.is_live();
    return;
  }
  if (stream.is_capturing()) {
    // What the home ran before its capture is for whoever launches the graph to wait for.
    const CallScope scope(home.context());
    const ActiveStream captured_home(home);
    const bool first = !use.captured || use.captured->capture() != record.capture;
    if (first && record.capture != 0 && record.capture == captured_home.capture_id()) {
      const FencePtr made = captured_home.record();
      const ContextScope own(stream.context().handle());
      if (record.capture == stream.capture_id()) stream.wait(made);
    }
  } else if (!home.life()->has_completed(record.ready_stamp)) {
    refuse(
        "stream {} cannot wait for {} bytes to be ready while a capture is in the way of their "
        "home stream; call use_on, or synchronize the home, before the capture",
        printable(stream.handle()), record.bytes);
  }
}

void UseSet::end_call(const ActiveStream& stream, const FencePtr& fence) noexcept {
  const std::lock_guard lock(mutex_);
  Use& use = use_of(stream.state());
  GPUBUF_ASSERT(use.calls != 0);
  --use.calls;
  // Calls can end out of order. The later tick's event covers the work of both.
  FencePtr& latest = stream.is_live() ? use.fence : use.captured;
  if (fence && (!latest || latest->point().tick < fence->point().tick)) latest = fence;
}

void UseSet::lose_track_of(StreamState& stream) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::find(barriers_, &stream.context()) == barriers_.end())
    barriers_.push_back(&stream.context());
}

void UseSet::open(const ActiveStream& stream) {
  const std::uint64_t capture = stream.capture_id();
  const std::lock_guard lock(mutex_);
  Use& use = use_of(stream.state());
  use.opened_in = !use.open || use.opened_in == capture ? capture : 0;
  use.open = StreamRef(stream.state());
}

void UseSet::close(const ActiveStream& stream) {
  const std::uint64_t capture = stream.capture_id();
  const std::lock_guard lock(mutex_);
  Use& use = use_of(stream.state());
  // An event in the capture says nothing of the work that was announced before it.
  if (use.open && capture != 0 && use.opened_in != capture) {
    barriers_.push_back(&stream.context());
  }
  use.open = {};
}

std::vector<StreamRef> UseSet::announced() {
  std::vector<StreamRef> streams;
  const std::lock_guard lock(mutex_);
  for (const auto& [life, use] : uses_) {
    if (use.open) streams.push_back(use.open);
  }
  return streams;
}

bool UseSet::wait_for_streams(const ActiveStream& home) {
  const std::uint64_t capture = home.capture_id();
  bool complete = true;
  if (!graphs_.empty()) {
    for (const auto& [graph, launch] : Capture::running_launches()) {
      if (graphs_.contains(graph)) home.wait(launch.event);
    }
  }
  for (const auto& [life, use] : uses_) {
    home.wait(use.fence);
    if (use.captured && use.captured->capture() == capture) home.wait(use.captured);
    if (!use.open || !use.open->context().alive()) continue;
    FencePtr now;
    {
      const ContextScope scope(use.open->context().handle());
      const ActiveStream other(*use.open);
      const std::uint64_t its_capture = other.capture_id();
      if (other.is_live()) now = use.open->try_record();
      if (its_capture != 0 && its_capture == capture) now = other.record();
      complete &= its_capture != 0 ? use.opened_in == its_capture : now != nullptr;
    }
    home.wait(now);
  }
  return complete;
}

bool UseSet::try_order_before(const ActiveStream& home) {
  const std::lock_guard lock(mutex_);
  return barriers_.empty() && wait_for_streams(home);
}

void UseSet::order_before(const ActiveStream& home, const char* what) {
  const std::lock_guard lock(mutex_);
  refuse_if(!wait_for_streams(home),
            "{} cannot wait for the work that use_on announced on another stream, because a graph "
            "capture is in the way of that stream; call done_on before the capture begins, or {} "
            "after it ends",
            what, what);
  for (; !barriers_.empty(); barriers_.pop_back()) barriers_.back()->await_device();
}

void UseSet::forget_readiness() noexcept {
  const std::lock_guard lock(mutex_);
  ready_ = nullptr;
  for (auto& [life, use] : uses_) use.saw_ready = false;
}

bool UseSet::is_in_graph(std::uint64_t except) {
  const std::lock_guard lock(mutex_);
  return has_graph(except);
}

bool UseSet::has_live_use() {
  const std::lock_guard lock(mutex_);
  return was_used_live_;
}

bool UseSet::add_nodes(std::uint64_t capture, std::vector<cudaGraphNode_t>& nodes) {
  const std::lock_guard lock(mutex_);
  if (was_used_live_ || !barriers_.empty() || has_graph(capture)) return false;
  const auto add = [&](const std::vector<cudaGraphNode_t>& more) {
    nodes.insert(nodes.end(), more.begin(), more.end());
  };
  for (const auto& [life, use] : uses_) {
    if (use.captured && use.captured->capture() != capture) return false;
    if (use.captured) add(use.captured->nodes());
    if (!use.open) continue;
    if (use.opened_in != capture) return false;
    add(capture_tips(use.open->handle()));
  }
  return true;
}

void UseSet::add_to(Prerequisites& all, std::uint64_t capture) {
  add_streams_to(all, capture);
  const std::lock_guard lock(mutex_);
  for (const auto& [id, graph] : graphs_) all.fences.push_back(graph);
}

void UseSet::add_streams_to(Prerequisites& all, std::uint64_t capture) {
  const std::lock_guard lock(mutex_);
  all.barriers.insert(all.barriers.end(), barriers_.begin(), barriers_.end());
  for (const auto& [life, use] : uses_) {
    if (use.fence) all.fences.push_back(use.fence);
    if (use.open) add_work_of(*use.open, use.opened_in != 0 ? use.opened_in : capture, all);
  }
}

void add_work_of(StreamState& stream, std::uint64_t only_in, Prerequisites& all) {
  const Context::Status status = stream.context().status();
  if (status == Context::Status::dead) return;
  if (status == Context::Status::in_callback) return all.barriers.push_back(&stream.context());
  unless_faulted([&] {
    const CallScope scope(stream.context());
    const ActiveStream active(stream);
    if (active.is_capturing()) {
      all.fences.push_back(active.graph_fence());
      if (active.capture_id() == only_in) return;
    } else if (FencePtr fence = active.is_live() ? stream.try_record() : nullptr) {
      return all.fences.push_back(std::move(fence));
    }
    all.barriers.push_back(&stream.context());
  });
}

}  // namespace gpubuf::detail

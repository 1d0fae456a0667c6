#include "mapped/growable_range.hpp"

#include "order/capture.hpp"

namespace gpubuf::detail {
namespace {

// Mapping costs the same for any size, so it is done ahead: by a share that keeps the pages within
// 3% of the size.
constexpr std::size_t size_per_step = 34;

void check_length(std::size_t bytes, std::size_t max_bytes) {
  if (bytes <= max_bytes) return;
  refuse<std::length_error>("a growable buffer cannot have {} bytes: its max_bytes is {}", bytes,
                            max_bytes);
}

}  // namespace

PoolBlock& GrowableRange::allocate(DevicePoolState& pool, std::size_t bytes, std::size_t max_bytes,
                                   const ActiveStream& stream) {
  check_length(bytes, max_bytes);
  pool.require_usable_on(stream);
  refuse_if(pool.backing() != Backing::virtual_memory,
            "a growable buffer maps pages, and this pool is one of slabs from cudaMalloc; make the "
            "pool with Backing::virtual_memory");
  const auto range = pool.retrying([&] {
    const CallScope scope(pool.context());
    return share(std::make_unique<GrowableRange>(pool, max_bytes));
  });
  range->grow(bytes);
  const CallScope scope(pool.context());
  // Even with no use, so that the free does not take it for a heap's block.
  auto uses = std::make_unique<UseSet>();
  const std::uint64_t capture = stream.capture_id();
  if (capture != 0) uses->add_graph(stream.graph_fence());
  Holdings& holdings = pool.space().holdings;
  PoolBlock& block = holdings.add_block(range, stream.handle());
  holdings.place_block(block, range->pages_.address(), bytes);
  block.capture = capture;
  block.uses.store(uses.release());
  pool.announce(block, &stream);
  return block;
}

void GrowableRange::grow(std::size_t bytes) {
  const std::size_t before = wanted_;
  set_wanted(bytes);
  if (bytes <= pages_.size()) return;
  const auto undo = on_throw([&] { set_wanted(before); });
  if (bytes > pages_.capacity() && bytes <= pool().space().pages.mapper().most_bytes()) {
    throw OutOfMemory(
        bytes, formatted("gpubuf: a growable buffer cannot have {} bytes: it got {} addresses, "
                         "since the process had few left; give growable buffers a max_bytes",
                         bytes, pages_.capacity()));
  }
  pool().retrying([&] {
    const CallScope scope(pool().context());
    pages_.grow_to(bytes, std::min(bytes / size_per_step, largest_page_bytes));
  });
}

void GrowableRange::place_tail() noexcept {
  if (tail_ == nullptr) return;
  Holdings& holdings = pool().space().holdings;
  const std::size_t start = round_up(placed_, block_unit);
  holdings.place_block(*tail_, pages_.address() + start, excess(bytes_in_graphs(), start));
  if (graphs_.empty()) holdings.remove_block(*std::exchange(tail_, nullptr));
}

void GrowableRange::release_spare_pages() noexcept {
  place_tail();
  pages_.shrink_to(
      std::max({wanted_, earlier_.empty() ? 0 : *earlier_.rbegin(), bytes_in_graphs()}));
}

void GrowableRange::raise_graph_sizes(std::uint64_t latest, std::size_t bytes) {
  if (const auto known = graph_sizes_.lower_bound(latest); known != graph_sizes_.end())
    bytes = std::max(bytes, known->second);
  const auto step = graph_sizes_.insert_or_assign(latest, bytes).first;
  graph_sizes_.erase(std::next(step), graph_sizes_.end());
  while (step != graph_sizes_.begin() && std::prev(step)->second <= bytes)
    graph_sizes_.erase(std::prev(step));
}

// One job for each graph, however often the buffer shrinks while that lives.
void GrowableRange::keep_for_graph(const FencePtr& graph) {
  const std::uint64_t id = Capture::of(graph).id();
  if (!graphs_.insert(id).second) return;
  const auto undo = on_throw([&] { graphs_.erase(id), place_tail(); });
  if (tail_ == nullptr) tail_ = &pool().space().holdings.add_block(shared_from_this(), nullptr);
  run_after({{graph}, {}}, 0, [this, id] {
    const std::lock_guard lock(mutex_);
    graphs_.erase(id);
    const std::uint64_t oldest = graphs_.empty() ? UINT64_MAX : *graphs_.begin();
    graph_sizes_.erase(graph_sizes_.begin(), graph_sizes_.lower_bound(oldest));
    release_spare_pages();
  });
}

void GrowableRange::keep_for_graphs(const std::vector<FencePtr>& new_graphs, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  placed_ = bytes;
  std::uint64_t latest = graphs_.empty() ? 0 : *graphs_.rbegin();
  for (const FencePtr& graph : new_graphs) latest = std::max(latest, Capture::of(graph).id());
  if (latest != 0) raise_graph_sizes(latest, bytes);
  for (const FencePtr& graph : new_graphs) keep_for_graph(graph);
}

void GrowableRange::shrink(PoolBlock& block, std::size_t bytes) {
  // What grows back is new memory to other streams, which the old elements' work must be done with.
  block.need_uses().forget_readiness();
  block.ready_stamp = block.home->life()->now();
  // Within one page there is nothing to release, and a later job waits for this size's work too.
  const std::size_t leaving = pages_.size_for(block.bytes) - pages_.size_for(bytes);
  UseSet& use_set = block.need_uses();
  if (leaving == 0 && !use_set.is_in_graph()) return set_wanted(bytes);

  Prerequisites uses;
  use_set.add_streams_to(uses, block.capture);
  add_work_of(*block.home, block.capture, uses);
  std::erase_if(uses.fences, [&](const FencePtr& fence) {
    return fence->kind() == Fence::Kind::graph && (use_set.add_graph(fence), true);
  });
  const std::size_t returning = use_set.is_in_graph() ? 0 : leaving;
  const std::vector<FencePtr> new_graphs = use_set.take_new_graphs();
  OnExit put_back([&] {
    run_or_report(
        [&] { std::ranges::for_each(new_graphs, std::bind_front(&UseSet::add_graph, &use_set)); });
  });
  keep_for_graphs(new_graphs, block.bytes);
  put_back.cancel();
  if (leaving == 0) return set_wanted(bytes);

  const std::lock_guard lock(mutex_);
  const auto earlier = earlier_.insert(block.bytes);
  const auto undo = on_throw([&] { earlier_.erase(earlier); });
  run_after(std::move(uses), returning, [this, earlier] {
    const std::lock_guard job_lock(mutex_);
    earlier_.erase(earlier);
    release_spare_pages();
  });
  wanted_ = bytes;
}

void GrowableRange::resize(PoolBlock& block, std::size_t bytes) {
  check_length(bytes, max_bytes_);
  pool().require_usable_on(ActiveStream(*block.home));
  bytes < block.bytes ? shrink(block, bytes) : grow(bytes);
  place(block, bytes);
}

void GrowableRange::place(PoolBlock& block, std::size_t bytes) noexcept {
  DevicePoolState::announce_free(block, nullptr);
  {
    const std::lock_guard lock(mutex_);
    const bool grows = bytes > block.bytes;
    placed_ = bytes;
    if (grows) place_tail();  // the two never overlap
    pool().space().holdings.place_block(block, pages_.address(), bytes);
    if (!grows) place_tail();
  }
  pool().announce_resized(block, *block.home->life());
}

void GrowableRange::free(PoolBlock& block, Retirement& retirement, Context::Status) {
  free_after(block, pool().prerequisites_of(retirement), pages_.size(), [this] {
    const std::lock_guard lock(mutex_);
    wanted_ = 0;
    release_spare_pages();
  });
}

}  // namespace gpubuf::detail

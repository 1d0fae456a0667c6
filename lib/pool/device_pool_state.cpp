#include "pool/device_pool_state.hpp"

#include <gpubuf/detail/pool_allocation.hpp>

#include "observe/sanitizer.hpp"
#include "observe/snapshot_builder.hpp"
#include "order/stream_table.hpp"
#include "pool/space_owner.hpp"

namespace gpubuf::detail {

// Allocating. A warm call for a small block takes one arena's lock, and touches no other stream's
// data. One for a large block takes the range's lock too.

PoolBlock& DevicePoolState::allocate(const Request& request, const ActiveStream& stream) {
  const StreamState& state = stream.state();
  // No arena belongs to a stream of another context, so that is left to the slow path.
  const bool is_plain = stream.is_live() && !space_.pages.is_asleep();
  PoolBlock* block = nullptr;
  if (Arena* const arena = is_plain ? space_.arenas.find(state.index()) : nullptr) [[likely]] {
    if (!request.is_large()) [[likely]] {
      block = arena->take(state.life().get(), request, Search::quick);
    } else if (!budget().has_waiters() && arena->is_of(*state.life())) {
      block = space_.range.take(state.life().get(), request, *arena, Search::quick);
      if (block != nullptr) arena->count_record(request.bytes);
    }
  }
  if (block == nullptr) block = &allocate_slow(request, stream);
  space_.arenas.note_allocation(*block->arena);
  if (announces_ || hooks_on()) [[unlikely]] {
    announce(*block, &stream);
  }
  return *block;
}

PoolBlock& DevicePoolState::allocate_idle(const Request& request) {
  refuse_if_forked();
  context_.require_alive();
  PoolBlock& block = retrying([&]() -> PoolBlock& {
    space_.pages.refuse_if_asleep();
    const CallScope scope(context_);
    space_.clear_quarantine_if(context_, [&] { return space_.quarantine.is_full(); });
    return take_or_wait(request, nullptr);
  });
  space_.arenas.note_allocation(*block.arena);
  if (announces_ || hooks_on()) announce(block, nullptr);
  return block;
}

void DevicePoolState::require_usable_on(const ActiveStream& stream) {
  if (&stream.context() != &context_) {
    context_.require_alive();
    refuse("the pool is on device {} but the stream is on device {}", context_.device(),
           stream.context().device());
  }
  if (stream.status() == CaptureStatus::invalidated) stream.require_usable();
  space_.pages.refuse_if_asleep();
}

[[gnu::noinline]] PoolBlock& DevicePoolState::allocate_slow(const Request& request,
                                                            const ActiveStream& stream) {
  return retrying([&]() -> PoolBlock& {
    require_usable_on(stream);
    const CallScope scope(context_);
    return stream.is_capturing() && request.size != 0 ? allocate_in_capture(*this, request, stream)
                                                      : take_or_wait(request, &stream);
  });
}

PoolBlock& DevicePoolState::take_or_wait(const Request& request, const ActiveStream* stream) {
  const Demand demand = supply_.demand_of(request, stream);
  PoolBlock* const block =
      request.size == 0 || !budget().has_waiters() ? supply_.take(demand) : nullptr;
  return block != nullptr ? *block : limit_.wait_for_room(demand);
}

// A graph may be launched on any stream, so it gets only memory that is idle.
PoolBlock& DevicePoolState::allocate_for_graph(const Request& request,
                                               const ActiveStream& stream) try {
  const std::uint64_t capture = stream.capture_id();
  auto uses = std::make_unique<UseSet>();
  uses->add_graph(stream.graph_fence());
  PoolBlock& block = take_or_wait(request, nullptr);
  const auto undo = on_throw([&] { put_back_unused(block); });
  space_.holdings.set_graph_range(block.address, block.size);
  block.capture = capture;
  block.uses.store(uses.release());
  return block;
} catch (const OutOfMemory& error) {
  throw OutOfMemory(error.requested_bytes(),
                    formatted("{}; a plain capture never reuses the memory of a dropped buffer, "
                              "but one by Graph::capture, or after GraphMemory::attach, does",
                              error.what()));
}

void DevicePoolState::put_back_unused(PoolBlock& block) noexcept {
  if (shrinker_.is_bounded()) shrinker_.count_allocation(block.bytes);
  retry_or_report([&] { put_back(block, {}); });
}

void DevicePoolState::extend(Extension& extension) {
  if (budget().has_waiters() || supply_.extend(extension) != Shortage::none)
    limit_.wait_for_room(extension);
}

void DevicePoolState::lend(const Request& request, std::size_t ample, heap::Bundle& into) {
  const std::size_t room = round_up(request.room(), block_unit);
  Stamp idle = no_work;
  // A block shows that there is room. It is given back at once, and not counted.
  while (!space_.range.take_share(nullptr, room, std::max(room, ample), into, idle,
                                  Search::thorough)) {
    PoolBlock& block = take_or_wait({request.bytes, room, 1}, nullptr);
    Arena& arena = *block.arena;
    OnExit undo([&] { put_back_unused(block); });
    static_cast<void>(space_.range.put(end_in_range(block), nullptr, no_work));
    undo.cancel();
    arena.forget_record(request.bytes);
    if (arena.end_record()) release();
    arena.spill(space_.range, Arena::Spill::all);
  }
  space_.holdings.count_space(0, into.bytes());
}

void DevicePoolState::take_back(heap::Bundle&& lent) noexcept {
  space_.holdings.count_space(lent.bytes(), 0);
  space_.range.add_idle(std::move(lent));
  pass_on_free_space(space_.arenas.streamless(), {}, false);
}

void DevicePoolState::after_resize(PoolBlock& block, std::size_t old_bytes,
                                   StreamState& stream) noexcept {
  if (shrinker_.is_bounded()) {
    shrinker_.count_allocation(block.bytes);
    shrinker_.count_free(old_bytes);
  }
  block.arena->count_change(old_bytes, block.bytes);
  space_.arenas.note_allocation(*block.arena);
  const bool has_left_much = excess(old_bytes, block.bytes) >= tuning::least_private_bytes;
  pass_on_free_space(*block.arena, {stream.life(), no_work, &stream}, has_left_much);
  announce_resized(block, *stream.life());
}

// The debugging aids.

[[gnu::noinline]] void DevicePoolState::announce(PoolBlock& block,
                                                 const ActiveStream* stream) noexcept {
  const bool is_held = block.is_of(BlockOwner::Kind::space_owner);
  if (shrinker_.is_bounded() && !is_held) shrinker_.count_allocation(block.bytes);
  if (block.bytes == 0 || (red_zone_ == 0 && !hooks_on())) return;
  retry_or_report([&] {
    const CallScope scope(context_);
    if (red_zone_ != 0 && !is_held) sanitizer::add_block(block.data, block.bytes);
    if (!hooks_on()) return;
    const bool is_live = stream != nullptr && stream->is_live();
    on_allocate({block.data, block.bytes, context_.device(), this, "pool",
                 is_live ? stream->handle() : nullptr,
                 stream != nullptr ? stream->state().life()->serial() : 0});
  });
}

void DevicePoolState::announce_resized(const PoolBlock& block, const StreamLife& life) noexcept {
  if (!hooks_on() || block.bytes == 0) return;
  on_allocate({block.data, block.bytes, context_.device(), this, "pool", nullptr, life.serial(),
               block.label});
}

void DevicePoolState::announce_free(const PoolBlock& block, cudaStream_t stream) noexcept {
  if (!hooks_on() || block.bytes == 0) return;
  const DevicePoolState& pool = block.arena->pool();
  on_free({block.data, block.bytes, pool.context_.device(), &pool, "pool",
           pool.space_.pages.is_asleep() ? nullptr : stream});
}

// Freeing.

void DevicePoolState::free(PoolBlock& block) noexcept {
  if (!running()) [[unlikely]] {
    if (exiting()) announce_free(block, nullptr);
    return;
  }
  __builtin_prefetch(&block.address, 1);  // the node's other cache line
  DevicePoolState& pool = block.arena->pool();
  const Context::Status status = pool.context_.status();
  Retirement retirement(block);
  retry_or_report([&] {
    const bool plain = status == Context::Status::usable && !retirement.has_uses() &&
                       pool.red_zone_ == 0 && !hooks_on();
    if (plain && retirement.home().capture_status() == CaptureStatus::none) [[likely]] {
      return pool.free_at_home(block, retirement.home());
    }
    pool.free_slow(block, retirement, status);
  });
}

void DevicePoolState::free_at_home(PoolBlock& block, StreamState& home) {
  Arena& arena = *block.arena;
  const std::size_t bytes = block.bytes;
  const LifePtr& life = home.life();
  if (block.owner == &arena) [[likely]] {
    const Arena::Freed freed = arena.give_back(block, life.get());
    if (freed == Arena::Freed::needs_attention)
      after_free(arena, bytes, {life, no_work, &home}, false);
    if (freed == Arena::Freed::other_stream) put_back(block, {life, life->note_free(), &home});
    return;
  }
  const bool wants_mark = space_.range.put(block, life, life->note_free());
  if (!wants_mark && !budget().has_waiters() && arena.try_end_record(bytes)) return;
  arena.count_change(bytes, 0);
  after_free(arena, bytes, {life, no_work, &home}, wants_mark);
}

[[gnu::noinline]] void DevicePoolState::put_back(PoolBlock& block, const Order& order) {
  Arena& arena = *block.arena;
  const std::size_t bytes = block.bytes;
  if (block.owner == &arena) {
    const Arena::Freed freed = arena.give_back(block, bytes != 0 ? order.life.get() : nullptr);
    if (freed == Arena::Freed::needs_attention) after_free(arena, bytes, order, false);
    if (freed != Arena::Freed::other_stream) return;
  }
  space_.range.prepare(order.life);
  const bool wants_mark = space_.range.put(end_in_range(block), order.life, order.stamp);
  arena.count_change(bytes, 0);
  after_free(arena, bytes, order, wants_mark);
}

// The block is still counted. If this throws, nothing has changed.
PoolBlock& DevicePoolState::end_in_range(PoolBlock& block) {
  if (block.is_of(BlockOwner::Kind::arena)) return block.arena->hand_over(block, space_.range);
  space_.range.end(block);
  return block;
}

[[gnu::noinline]] void DevicePoolState::free_slow(PoolBlock& block, Retirement& retirement,
                                                  Context::Status status) {
  if (block.is_of(BlockOwner::Kind::space_owner)) {
    auto& owner = static_cast<SpaceOwner&>(*block.owner);
    return owner.shared_from_this()->free(block, retirement, status);
  }
  if (block.bytes == 0 || status == Context::Status::dead) {
    if (block.bytes != 0) space_.holdings.remove_graph_range(block.address);
    announce_free(block, nullptr);
    return put_back(block, {});
  }
  if (status == Context::Status::in_callback) {
    const bool plain =
        retirement.has_home() && !retirement.has_uses() && red_zone_ == 0 && !hooks_on();
    if (!plain) return free_later(block, retirement, retirement.uses_elsewhere());
    const LifePtr& life = retirement.home().life();
    return put_back(block, {life, life->note_free()});
  }

  const CallScope scope(context_);
  const ActiveStream home(retirement.home());
  const bool is_reachable = home.is_live() || home.status() == CaptureStatus::blocked;
  // The debugging aids fill or unregister the block now, so there the home waits for the uses.
  const bool home_waits = retirement.has_uses() && (red_zone_ != 0 || poisoning());
  const bool is_ordered = is_reachable && home_waits && retirement.order_on_home(home);
  Prerequisites uses = is_ordered ? Prerequisites() : retirement.uses_elsewhere();
  if (home.is_capturing()) uses.fences.push_back(home.graph_fence());
  // A capture that has been spoiled never runs.
  if (!is_reachable || home_waits != is_ordered || !uses.only_events())
    return free_later(block, retirement, std::move(uses));
  std::erase_if(uses.fences, [](const FencePtr& fence) { return fence->reached(); });

  if (block.capture != 0) space_.holdings.remove_graph_range(block.address);
  if (red_zone_ != 0) sanitizer::remove_block(block.data);
  announce_free(block, home.is_live() && uses.fences.empty() ? home.handle() : nullptr);
  const LifePtr& life = home.state().life();
  const Order order{life, life->note_free(), &home.state()};
  if (uses.fences.empty()) return put_back(block, order);

  Arena& arena = *block.arena;
  const std::size_t bytes = block.bytes;
  space_.set_aside.add(home, uses.fences, arena.counts().allocations,
                       [&]() -> PoolBlock& { return end_in_range(block); });
  arena.count_change(bytes, 0);
  after_free(arena, bytes, order, bytes >= tuning::smallest_large_block);
}

Prerequisites DevicePoolState::prerequisites_of(Retirement& retirement) {
  Prerequisites all = retirement.prerequisites();
  if (!retirement.has_home() && context_.alive()) all.barriers.push_back(&context_);
  return all;
}

// The home's own work needs no event: the block goes back in its order, with its present stamp.
void DevicePoolState::free_later(PoolBlock& block, Retirement& retirement, Prerequisites uses) {
  Order order;
  if (retirement.has_home()) {
    order = {retirement.home().life(), retirement.home().life()->note_free()};
  } else {
    uses.barriers.push_back(&context_);
  }
  uses.waits_for_graph() ? space_.holdings.set_graph_range(block.address, block.size)
                         : space_.holdings.remove_graph_range(block.address);
  retire(std::move(uses), block.bytes, budget().deferred(), [this, &block, order] {
    space_.holdings.remove_graph_range(block.address);
    if (red_zone_ != 0 && context_.alive()) {
      const CallScope scope(context_);
      sanitizer::remove_block(block.data);
    }
    announce_free(block, nullptr);
    put_back(block, order);
  });
}

void DevicePoolState::free_unknown(PoolBlock& block) noexcept {
  DevicePoolState& pool = block.arena->pool();
  // The rest goes as from a CUDA callback: after a barrier in the background.
  const bool is_plain = !block.is_of(BlockOwner::Kind::space_owner) &&
                        block.uses.load() == nullptr && pool.red_zone_ == 0 && running() &&
                        pool.context_.alive();
  Retirement retirement(block);
  retry_or_report([&] {
    if (!running()) return announce_free(block, nullptr);
    if (!is_plain)
      return pool.free_slow(
          block, retirement,
          pool.context_.alive() ? Context::Status::in_callback : Context::Status::dead);
    Arena& arena = *block.arena;
    const std::size_t bytes = block.bytes;
    announce_free(block, nullptr);
    pool.space_.quarantine.add(pool.end_in_range(block));
    arena.count_change(bytes, 0);
    pool.after_free(arena, bytes, {}, false);
  });
}

// The freed block's record is still counted, and keeps the pool alive until the end of this.
[[gnu::noinline]] void DevicePoolState::after_free(Arena& arena, std::size_t bytes,
                                                   const Order& order, bool wants_mark) noexcept {
  if (shrinker_.is_bounded()) shrinker_.count_free(bytes);
  pass_on_free_space(arena, order, wants_mark || arena.has_last_record());
  if (arena.end_record()) release();
}

void DevicePoolState::pass_on_free_space(Arena& arena, const Order& order,
                                         bool wants_mark) noexcept {
  space_.arenas.list(arena);
  const bool sheds = shrinker_.has_too_much_idle();
  const bool is_wanted = sheds || budget().has_waiters();
  retry_or_report([&] {
    wants_mark |= arena.spill(space_.range, is_wanted ? Arena::Spill::all : Arena::Spill::surplus);
    if ((wants_mark || is_wanted) && order.stream != nullptr && order.life->has_unmarked_frees())
      unless_faulted([&] { order.stream->mark(); });
    if (!sheds) return;
    const bool is_unmarked =
        order.stream == nullptr && order.life && order.life->has_unmarked_frees();
    is_unmarked ? shrinker_.shed_unmarked(arena, order.life, handle())
                : shrinker_.shed(arena, order.life, handle());
  });
  budget().note_free();
}

[[gnu::flatten]] Allocation pool_allocate(const DevicePool* pool, std::size_t bytes,
                                          std::size_t alignment, const Stream& stream) {
  bool seen_live = false;
  StreamRef home = resolve(stream, seen_live);
  DevicePoolState& state =
      pool != nullptr ? DevicePoolState::of(*pool) : default_pool_of(home->context());
  PoolBlock& block =
      state.allocate(state.request_for(bytes, alignment), ActiveStream(*home, seen_live));
  block.home = home.detach();
  return {block.data, block.ticket()};
}

[[gnu::flatten]] void pool_free(AllocationRecord& record) noexcept {
  DevicePoolState::free(static_cast<PoolBlock&>(record));
}

DevicePool pool_of(const AllocationRecord& record) noexcept {
  return static_cast<const PoolBlock&>(record).arena->pool().handle();
}

// The pool's own life.

DevicePoolState::DevicePoolState(Context& context, const DevicePoolOptions& options)
    : context_(context),
      backing_(options.backing),
      red_zone_(backing_ == Backing::slabs && sanitizer::attached() ? block_unit : 0),
      announces_(red_zone_ != 0 || options.max_idle_bytes != unlimited),
      space_(this, options.max_idle_bytes != unlimited, context, backing_ != Backing::slabs,
             options.max_bytes, options.peer_access),
      supply_(context, space_, options.max_idle_bytes == unlimited),
      shrinker_(context, space_, supply_, options.max_idle_bytes),
      limit_(*this, context, space_, supply_) {}

DevicePool DevicePoolState::create(Context& context, const DevicePoolOptions& options) {
  DevicePool pool = (new DevicePoolState(context, options))->handle();
  DevicePoolState& state = of(pool);
  DeviceShare::of(context).add(state);
  const PageTable& pages = state.space_.pages;
  const std::size_t initial = std::min(round_up(options.initial_bytes, pages.unit()), pages.room());
  if (initial == 0 || state.supply_.reserve(initial) == Shortage::none) return pool;
  DeviceShare::of(context).make_room(initial);
  const Shortage shortage = state.supply_.reserve(initial);
  if (shortage != Shortage::none) state.limit_.throw_out_of_memory(options.initial_bytes, shortage);
  return pool;
}

void DevicePoolState::try_handle(std::optional<DevicePool>& handle) noexcept {
  for (std::uint64_t holds = holds_.load(); holds % one_retain != 0;) {
    if (!holds_.compare_exchange_weak(holds, holds + one_retain + 1)) continue;
    handle.emplace(this->handle());
    --holds_;
    return;
  }
}

// Buffers hold no handle. Instead, before the last one goes, each arena that has any takes a hold.
void DevicePoolState::release() noexcept {
  for (std::uint64_t holds = holds_.load();;) {
    const bool is_last = holds % one_retain == 1;
    if (is_last && !running()) return;
    if (is_last) space_.arenas.for_each([&](Arena& arena) { arena.hold_pool([&] { retain(); }); });
    if (!holds_.compare_exchange_strong(holds, holds - 1)) continue;
    if (is_last) retry_or_report([&] { dismantle(); });
    return;
  }
}

// Nothing points to the pool any more, but the GPU may still be working in its free space.
void DevicePoolState::dismantle() {
  DeviceShare& device = DeviceShare::of(context_);
  device.remove(*this);
  const std::size_t bytes = space_.pages.reserved();
  if (context_.in_callback()) return retire({}, bytes, device.deferred(), [this] { dismantle(); });

  if constexpr (checks_on) space_.validate_at_rest();
  Prerequisites idle = space_.close(context_);
  if (!idle.barriers.empty() || shrinker_.job_kind() == JobKind::blocking)
    idle.barriers = Context::all_living();
  retire(std::move(idle), bytes, device.deferred(), [this] {
    const LivingScope scope(context_);
    space_.lift_anchor(context_);
    delete this;
  });
}

void DevicePoolState::trim(std::size_t keep_bytes) {
  refuse_if_forked();
  static_cast<void>(budget().deferred().hurry());
  shrinker_.trim(keep_bytes, Shrinker::Barrier::if_it_helps);
  if constexpr (checks_on) space_.validate();
}

PoolSpace::Pending DevicePoolState::give_up_idle(Shrinker::Barrier barrier) {
  const std::size_t deferred = budget().deferred().hurry();
  PoolSpace::Pending pending = shrinker_.trim(0, barrier);
  pending.coming += deferred;
  return pending;
}

PoolStats DevicePoolState::stats() {
  refuse_if_forked();
  if constexpr (checks_on) space_.validate();
  PoolStats stats;
  stats.largest_free_block = space_.range.largest();
  space_.arenas.for_each([&](Arena& arena) {
    const Arena::Counts counts = arena.counts();
    stats.live_bytes += arena.live_bytes();
    stats.allocations += counts.allocations;
    stats.frees += counts.frees;
    stats.largest_free_block = std::max(stats.largest_free_block, arena.largest_free());
  });
  stats.live_blocks = stats.allocations - stats.frees;
  space_.arenas.peak().raise(stats.live_bytes);
  stats.peak_live_bytes = space_.arenas.peak().get();
  stats.reserved_bytes = space_.pages.is_asleep() ? 0 : space_.pages.reserved();
  stats.peak_reserved_bytes = std::max(stats.reserved_bytes, space_.pages.peak_reserved().get());
  stats.max_bytes = space_.pages.max_bytes();
  stats.graph_bytes = space_.holdings.graph_bytes();
  return stats;
}

Snapshot DevicePoolState::snapshot() {
  const PoolStats before = stats();
  SnapshotBuilder builder(context_.device(), history_);
  builder.expect_blocks(before.live_blocks);
  builder.set_refused_bytes(out_of_memory_.refused_bytes());
  space_.arenas.while_stopped([&] {
    space_.arenas.for_each([&](Arena& arena) { arena.report(builder); });
    space_.range.report(builder);
    space_.holdings.report(builder, space_.pages);
  });
  return std::move(builder).finish(before, space_.pages.is_asleep());
}

void DevicePoolState::reset_peaks() {
  refuse_if_forked();
  space_.arenas.reset_peak();
  space_.pages.peak_reserved().reset(space_.pages.reserved());
}

}  // namespace gpubuf::detail

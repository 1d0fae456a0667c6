#include "pool/device_pool_state.hpp"

#include <algorithm>
#include <gpubuf/detail/pool_allocation.hpp>
#include <stdexcept>

#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "observe/hooks.hpp"
#include "observe/sanitizer.hpp"
#include "observe/snapshot_builder.hpp"
#include "order/stream_table.hpp"
#include "pool/capture_memory.hpp"
#include "pool/creation.hpp"

namespace gpubuf::detail {
namespace {

// An event on a stream with nothing to do can still take a moment to be seen as complete.
constexpr int trim_looks = 8;

std::unique_ptr<PageSource> source_for(Context& context, const DevicePoolOptions& options) {
  const auto make = options.backing == Backing::slabs ? make_slab_source : make_mapped_source;
  return make(context, {options.max_bytes, options.peer_access});
}

[[noreturn, gnu::noinline]] void throw_wrong_device(int pool, int stream) {
  throw std::invalid_argument(
      formatted("gpubuf: the pool is on device {} but the stream is on device {}", pool, stream));
}

}  // namespace

// Allocating. A warm call takes one arena's lock and touches no other stream's data.

PoolBlock& DevicePoolState::allocate(const Request& request, const ActiveStream& stream) {
  const StreamState& state = stream.state();
  // No arena belongs to a stream of another context, so that is left to the slow path.
  const bool is_plain = stream.is_live() && !space_.pages.is_asleep();
  PoolBlock* block = nullptr;
  if (Arena* const arena = is_plain ? space_.arenas.find(state.index()) : nullptr) [[likely]] {
    block = arena->take(state.life().get(), request, heap::Heap::Search::quick);
  }
  if (block == nullptr) block = &allocate_slow(request, stream);
  space_.arenas.note_allocation(*block->arena);
  if (announces_ || hooks_on()) [[unlikely]] {
    announce(*block, stream);
  }
  return *block;
}

void DevicePoolState::require_usable_on(const ActiveStream& stream) {
  if (&stream.context() != &context_) {
    context_.require_alive();
    throw_wrong_device(context_.device(), stream.context().device());
  }
  if (stream.status() == CaptureStatus::invalidated) stream.require_usable();
  space_.pages.refuse_if_asleep();
}

[[gnu::noinline]] PoolBlock& DevicePoolState::allocate_slow(const Request& request,
                                                            const ActiveStream& stream) {
  return retrying([&]() -> PoolBlock& {
    require_usable_on(stream);
    const CallScope scope(context_);
    if (!stream.is_capturing() || request.size == 0) return allocate_in_arena(request, stream);
    std::shared_ptr<CaptureMemory> memory = CaptureMemory::of(stream);
    if (!memory && request.is_bare) memory = CaptureMemory::make_for(stream);
    return request.is_bare || (memory && memory->is_attached())
               ? memory->allocate(*this, request, stream)
               : allocate_for_graph(request, stream);
  });
}

PoolBlock& DevicePoolState::allocate_in_arena(const Request& request, const ActiveStream& stream) {
  const Demand demand = supply_.demand_of(request, stream);
  PoolBlock* const block =
      request.size == 0 || !limit_.has_waiters() ? supply_.take(demand) : nullptr;
  return block != nullptr ? *block : limit_.wait_for_room(demand);
}

// A buffer in a plain capture may hold state from one launch to the next, so it shares nothing.
PoolBlock& DevicePoolState::allocate_for_graph(const Request& request, const ActiveStream& stream) {
  const std::uint64_t capture = stream.capture_id();
  auto uses = std::make_unique<UseSet>();
  uses->add_graph(stream.graph_fence());
  PoolBlock* block = nullptr;
  try {
    block = &allocate_in_arena(request, stream);
    space_.holdings.set_graph_range(block->address, block->size);
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(error.requested_bytes(),
                      formatted("{}; a plain capture never reuses the memory of a dropped buffer, "
                                "but one by Graph::capture, or after GraphMemory::attach, does",
                                error.what()));
  } catch (...) {
    if (block != nullptr) put_back_unused(*block);
    throw;
  }
  block->capture = capture;
  block->uses.store(uses.release());
  return *block;
}

void DevicePoolState::put_back_unused(PoolBlock& block) noexcept {
  if (shrinker_.is_bounded()) shrinker_.count_allocation(block.bytes);
  static_cast<void>(try_put_back(block, nullptr));
}

void DevicePoolState::extend(Extension& extension) {
  if (limit_.has_waiters() || supply_.extend(extension) != Shortage::none)
    limit_.wait_for_room(extension);
}

void DevicePoolState::lend(const Request& request, std::size_t ample, const ActiveStream& capturing,
                           heap::Bundle& into) {
  const std::size_t room = round_up(request.room(), block_unit);
  PoolBlock* block = ample > room && !limit_.has_waiters()
                         ? supply_.take(supply_.demand_of({ample, ample, 1}, capturing))
                         : nullptr;
  if (block == nullptr) block = &allocate_in_arena({request.bytes, room, 1}, capturing);
  Arena& arena = *block->arena;
  try {
    arena.lend_block(*block, into);
  } catch (...) {
    put_back_unused(*block);
    throw;
  }
  space_.holdings.count_space(0, into.bytes());
  if (arena.end_record()) release();
}

void DevicePoolState::take_back(heap::Bundle&& lent) noexcept {
  space_.holdings.count_space(lent.bytes(), 0);
  space_.idle.add(std::move(lent));
  pass_on_free_space(space_.arenas.for_graphs(), nullptr);
}

void DevicePoolState::after_resize(PoolBlock& block, std::size_t old_bytes,
                                   const LifePtr& life) noexcept {
  if (shrinker_.is_bounded()) {
    shrinker_.count_allocation(block.bytes);
    shrinker_.count_free(old_bytes);
  }
  space_.arenas.note_allocation(*block.arena);
  pass_on_free_space(*block.arena, life);
  announce_resized(block, *life);
}

// The debugging aids.

[[gnu::noinline]] void DevicePoolState::announce(PoolBlock& block,
                                                 const ActiveStream& stream) noexcept {
  const bool is_held = block.owner == nullptr;
  if (shrinker_.is_bounded() && !is_held) shrinker_.count_allocation(block.bytes);
  if (block.bytes == 0 || (red_zone_ == 0 && !hooks_on())) return;
  retry_or_report([&] {
    const CallScope scope(context_);
    if (red_zone_ != 0 && !is_held) sanitizer::add_block(block.data, block.bytes);
    if (!hooks_on()) return;
    on_allocate({block.data, block.bytes, context_.device(), this, "pool",
                 stream.is_live() ? stream.handle() : nullptr, stream.state().life()->serial()});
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
    if (plain && retirement.home().capture_status() == CaptureStatus::none &&
        pool.try_put_back(block, retirement.home().life().get())) [[likely]] {
      return;
    }
    pool.free_slow(block, retirement, status);
  });
}

bool DevicePoolState::try_put_back(PoolBlock& block, StreamLife* order) noexcept {
  Arena& arena = *block.arena;
  const std::size_t bytes = block.bytes;
  const Arena::Freed freed = arena.give_back(block, order);
  if (freed == Arena::Freed::needs_attention) [[unlikely]] {
    after_free(arena, bytes, order != nullptr ? order->state().life() : LifePtr());
  }
  return freed != Arena::Freed::other_stream;
}

[[gnu::noinline]] void DevicePoolState::free_slow(PoolBlock& block, Retirement& retirement,
                                                  Context::Status status) {
  if (block.owner == nullptr) {
    return space_.holdings.holder_of(block)->free(block, retirement, status);
  }
  if (block.bytes == 0 || status == Context::Status::dead) {
    if (block.bytes != 0) space_.holdings.remove_graph_range(block.address);
    announce_free(block, nullptr);
    return void(try_put_back(block, nullptr));
  }
  if (status == Context::Status::in_callback) {
    const bool plain =
        retirement.has_home() && !retirement.has_uses() && red_zone_ == 0 && !hooks_on();
    if (plain && try_put_back(block, retirement.home().life().get())) return;
    return free_later(block, prerequisites_of(retirement));
  }

  const CallScope scope(context_);
  const ActiveStream home(retirement.home());
  const bool is_reachable =
      home.is_live() || (home.status() == CaptureStatus::blocked && !retirement.has_uses());
  // The debugging aids fill or unregister the block now, so there the home waits for the uses.
  const bool home_waits = retirement.has_uses() && (red_zone_ != 0 || poisoning());
  if (!is_reachable || (home_waits && !retirement.order_on_home(home))) {
    return free_later(block, retirement.prerequisites());
  }
  Prerequisites uses = home_waits ? Prerequisites() : retirement.uses_elsewhere();
  if (!uses.only_events()) return free_later(block, retirement.prerequisites());
  std::erase_if(uses.fences, [](const FencePtr& fence) { return fence->reached(); });

  if (block.capture != 0) space_.holdings.remove_graph_range(block.address);
  if (red_zone_ != 0) sanitizer::remove_block(block.data);
  announce_free(block, home.is_live() && uses.fences.empty() ? home.handle() : nullptr);
  const LifePtr& life = home.state().life();
  if (uses.fences.empty() && try_put_back(block, life.get())) return;
  Arena& arena = *block.arena;
  const std::size_t bytes = block.bytes;
  space_.transit.take_in_block(block, home, uses.fences);
  after_free(arena, bytes, life);
}

Prerequisites DevicePoolState::prerequisites_of(Retirement& retirement) {
  Prerequisites all = retirement.prerequisites();
  if (!retirement.has_home() && context_.alive()) all.late.push_back({&context_, {}});
  return all;
}

void DevicePoolState::free_later(PoolBlock& block, Prerequisites prerequisites) {
  const bool is_in_graph = prerequisites.waits_for_graph();
  const auto counted = is_in_graph ? nullptr : limit_.deferred().add(block.bytes);
  is_in_graph ? space_.holdings.set_graph_range(block.address, block.size)
              : space_.holdings.remove_graph_range(block.address);
  defer(std::move(prerequisites), [this, &block, counted] {
    space_.holdings.remove_graph_range(block.address);
    if (red_zone_ != 0 && context_.alive()) {
      const CallScope scope(context_);
      sanitizer::remove_block(block.data);
    }
    announce_free(block, nullptr);
    static_cast<void>(try_put_back(block, nullptr));
  });
}

// The freed block's record is still counted, and keeps the pool alive until the end of this.
[[gnu::noinline]] void DevicePoolState::after_free(Arena& arena, std::size_t bytes,
                                                   const LifePtr& order) noexcept {
  if (shrinker_.is_bounded()) shrinker_.count_free(bytes);
  pass_on_free_space(arena, order);
  if (arena.end_record()) release();
}

void DevicePoolState::pass_on_free_space(Arena& arena, const LifePtr& order) noexcept {
  space_.arenas.list(arena);
  const bool sheds = shrinker_.has_too_much_idle();
  const auto send_on = [this, &arena, sheds](const LifePtr& own, const DevicePool& pool) {
    const LifePtr life = space_.transit.take_in_all(arena);
    if (sheds && life != own) shrinker_.shed(life, FenceMethod::unobtrusive, pool);
    if (sheds && own) shrinker_.shed(own, FenceMethod::any, pool);
    if (sheds && !own && !life) shrinker_.shed(nullptr, FenceMethod::unobtrusive, pool);
  };
  if (sheds || limit_.has_waiters()) {
    retry_or_report([&] {
      if (context_.status() != Context::Status::in_callback) return send_on(order, handle());
      defer({}, [send_on, pool = handle()] { send_on(nullptr, pool); });
    });
  }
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
      device_(DeviceShare::of(context)),
      backing_(options.backing),
      red_zone_(backing_ == Backing::slabs && sanitizer::attached() ? block_unit : 0),
      announces_(red_zone_ != 0 || options.max_idle_bytes != unlimited),
      space_(this, options.max_idle_bytes != unlimited, source_for(context, options),
             options.max_bytes),
      supply_(space_),
      shrinker_(context, space_, supply_, options.max_idle_bytes),
      limit_(*this, space_, supply_, shrinker_, device_) {}

DevicePool DevicePoolState::create(Context& context, const DevicePoolOptions& options) {
  DevicePool pool = (new DevicePoolState(context, options))->handle();
  DevicePoolState& state = of(pool);
  state.device_.add(state);
  const PageTable& pages = state.space_.pages;
  const std::size_t initial =
      std::min(round_up(options.initial_bytes, pages.source().unit()), pages.room());
  if (initial == 0 || state.supply_.reserve(initial) == Shortage::none) return pool;
  state.device_.make_room(initial);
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
  device_.remove(*this);
  const auto counted = device_.deferred().add(space_.pages.reserved());
  if (context_.status() == Context::Status::in_callback) {
    return defer({}, [this, counted] { dismantle(); });
  }
  if constexpr (checks_on) space_.validate_at_rest();
  supply_.gather_all();
  const auto end = [this, counted] {
    const LivingScope scope(context_);
    delete this;
  };
  defer(space_.transit.close(context_), end, shrinker_.lane());
}

void DevicePoolState::trim(std::size_t keep_bytes) {
  refuse_if_forked();
  shrinker_.trim(keep_bytes, trim_looks);
  if constexpr (checks_on) space_.validate();
}

std::size_t DevicePoolState::give_up_idle() {
  const std::size_t deferred = limit_.deferred().hurry();
  const Transit::Pending pending = shrinker_.trim(0, 1);
  if (pending.needs_hurrying) hurry_deferred();
  return deferred + pending.bytes;
}

PoolStats DevicePoolState::stats() {
  refuse_if_forked();
  if constexpr (checks_on) space_.validate();
  PoolStats stats;
  stats.largest_free_block = std::max(space_.idle.largest(), space_.transit.largest());
  space_.arenas.for_each([&](Arena& arena) {
    const Arena::Counts counts = arena.counts();
    stats.live_bytes += arena.live_bytes();
    stats.allocations += counts.allocations;
    stats.frees += counts.frees;
    stats.largest_free_block = std::max(stats.largest_free_block, arena.largest_free());
  });
  stats.live_blocks = stats.allocations - stats.frees;
  stats.peak_live_bytes = space_.arenas.raise_peak(stats.live_bytes);
  stats.reserved_bytes = space_.pages.is_asleep() ? 0 : space_.pages.reserved();
  stats.peak_reserved_bytes = std::max(stats.reserved_bytes, space_.pages.peak_reserved());
  stats.max_bytes = space_.pages.max_bytes();
  stats.graph_bytes = space_.holdings.graph_bytes();
  return stats;
}

Snapshot DevicePoolState::snapshot() {
  const PoolStats before = stats();
  SnapshotBuilder builder(context_.device(), history_);
  builder.expect_blocks(before.live_blocks);
  builder.set_refused_bytes(out_of_memory_.refused_bytes());
  space_.idle.for_each([&](const heap::Block& range) {
    builder.add_free(range.address, range.size, Snapshot::State::idle);
  });
  space_.transit.report_idle(builder);
  space_.arenas.while_stopped([&] {
    space_.arenas.for_each([&](Arena& arena) { arena.report(builder); });
    space_.holdings.report(builder, space_.pages);
  });
  return std::move(builder).finish(before, space_.pages.is_asleep());
}

void DevicePoolState::reset_peaks() {
  refuse_if_forked();
  space_.arenas.reset_peak();
  space_.pages.reset_peak();
}

}  // namespace gpubuf::detail

// Allocating and freeing. A warm call takes one arena's lock and touches no other stream's data.
#include <gpubuf/detail/pool_allocation.hpp>
#include <stdexcept>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "observe/hooks.hpp"
#include "observe/sanitizer.hpp"
#include "order/stream_table.hpp"
#include "pool/device_pool_state.hpp"

namespace gpubuf::detail {
namespace {

constexpr auto relaxed = std::memory_order_relaxed;

// With more arenas than this, adding them all up at each new high would cost more than allocating.
constexpr std::size_t few_arenas = 32;
// The nodes of this many blocks fill a core's own cache. A large block is wanted back at once.
constexpr std::size_t many_blocks = 4096;
constexpr std::size_t largest_put_off = 1 * mib;

void tell_hooks_of_free(const PoolBlock& block, cudaStream_t stream) noexcept {
  if (!hooks_on() || block.bytes == 0) return;
  const DevicePoolState& pool = block.arena->pool;
  on_free({block.data, block.bytes, pool.context().device(), &pool, "pool", stream});
}

[[noreturn, gnu::noinline]] void throw_wrong_device(int pool, int stream) {
  throw std::invalid_argument(
      formatted("gpubuf: the pool is on device {} but the stream is on device {}", pool, stream));
}

}  // namespace

PoolBlock* DevicePoolState::take(Arena& arena, const StreamLife* life, const Request& request,
                                 heap::Heap::Search search) {
  std::unique_lock lock(arena.lock);
  if (arena.life.get() != life) return nullptr;
  auto* const block = static_cast<PoolBlock*>(
      request.size == 0 ? &arena.heap.placeholder()
                        : arena.heap.allocate(request.size, request.alignment, search));
  if (block == nullptr) return nullptr;
  block->arena = &arena;
  block->data = request.size == 0 ? nullptr : to_pointer(block->address);
  block->bytes = request.bytes;
  block->ready_stamp = arena.freed_at;
  block->capture = 0;
  ++arena.records;
  arena.allocations += request.size != 0;
  const std::size_t live = arena.live_bytes.load(relaxed) + request.bytes;
  arena.live_bytes.store(live, relaxed);
  if (live <= arena.sample_above.load(relaxed)) [[likely]] {
    return block;
  }
  const bool new_high = live > arena.peak_live_bytes;
  if (new_high) arena.peak_live_bytes = live;
  lock.unlock();
  sample_peak(arena, new_high);
  return block;
}

// An exact peak would need a counter that all streams write. Instead each arena looks at the total
// when it passes its own mark, and an arena at a new high lowers the marks of the others.
[[gnu::noinline]] void DevicePoolState::sample_peak(Arena& arena, bool new_high) noexcept {
  const bool few = arena_count_.load(relaxed) <= few_arenas;
  std::size_t total = 0;
  for (Arena* each = arenas_.load(); each != nullptr; each = each->next) {
    const std::size_t live = each->live_bytes.load(relaxed);
    total += live;
    if (each == &arena) each->sample_above.store(few ? live : live + live / 64, relaxed);
    if (each != &arena && new_high && few) each->sample_above.store(live, relaxed);
  }
  raise_peak(total);
}

PoolBlock& DevicePoolState::allocate(std::size_t bytes, std::size_t alignment,
                                     const ActiveStream& stream) {
  if (&stream.context() != &context_) [[unlikely]] {
    context_.require_alive();
    throw_wrong_device(context_.device(), stream.context().device());
  }
  const Request request{bytes, bytes == 0 ? 0 : round_up(bytes, heap::granule) + red_zone_,
                        alignment};
  const StreamState& state = stream.state();
  PoolBlock* block = nullptr;
  if (Arena* const arena = stream.is_live() ? table_.find(state.index()) : nullptr) [[likely]] {
    block = take(*arena, state.life().get(), request, heap::Heap::Search::quick);
  }
  if (block == nullptr) block = &supply(request, stream);
  if (red_zone_ != 0 || hooks_on()) [[unlikely]] {
    announce(*block, stream);
  }
  return *block;
}

[[gnu::noinline]] void DevicePoolState::announce(PoolBlock& block,
                                                 const ActiveStream& stream) noexcept {
  if (block.bytes == 0) return;
  retry_or_report([&] {
    const CallScope scope(context_);
    if (red_zone_ != 0) sanitizer::add_block(block.data, block.bytes);
    if (!hooks_on()) return;
    on_allocate({block.data, block.bytes, context_.device(), this, "pool",
                 stream.is_live() ? stream.handle() : nullptr});
  });
}

void DevicePoolState::free(PoolBlock& block, int device) noexcept {
  if (!running()) [[unlikely]] {
    if (exiting()) tell_hooks_of_free(block, nullptr);
    return;
  }
  // Among many live blocks the node is far out of the cache; it arrives while the driver is asked.
  __builtin_prefetch(&block.address, 1);
  __builtin_prefetch(&block.arena, 1);
  const Context* const living = Context::living(device);
  DevicePoolState& pool = block.arena->pool;
  Retirement retirement(block);
  if (living != &pool.context_) [[unlikely]] {
    tell_hooks_of_free(block, nullptr);
    return pool.put_back(block);
  }
  retry_or_report([&] {
    StreamState& home = retirement.home();
    const bool plain = !retirement.has_uses() && pool.red_zone_ == 0 && !hooks_on();
    if (plain && home.capture_status() == CaptureStatus::none &&
        pool.try_put_back(block, *home.life())) [[likely]] {
      return;
    }
    pool.free_slow(block, retirement);
  });
}

[[gnu::noinline]] void DevicePoolState::free_slow(PoolBlock& block, Retirement& retirement) {
  if (block.bytes == 0) return put_back(block);
  const CallScope scope(context_);
  const ActiveStream home(retirement.home());
  const bool unused = home.status() == CaptureStatus::blocked && !retirement.has_uses();
  if (unused || retirement.order_on_home(home)) {
    if (red_zone_ != 0) sanitizer::remove_block(block.data);
    tell_hooks_of_free(block, home.is_live() ? home.handle() : nullptr);
    if (!try_put_back(block, *home.state().life())) free_on_other_stream(block, home);
    return;
  }
  defer(retirement.prerequisites(), [this, &block] {
    if (red_zone_ != 0 && context_.alive()) {
      const CallScope job_scope(context_);
      sanitizer::remove_block(block.data);
    }
    tell_hooks_of_free(block, nullptr);
    put_back(block);
  });
}

// The space goes to the stream in whose order it is free.
void DevicePoolState::free_on_other_stream(PoolBlock& block, const ActiveStream& home) {
  Arena& from = *block.arena;
  const std::size_t bytes = block.bytes;
  {
    const std::lock_guard lock(mutex_);
    Parcel& parcel = new_parcel(home.state().life());
    parcel.freed_at = parcel.life->note_free();
    const std::lock_guard arena_lock(from.lock);
    parcel.ranges.push_back(from.heap.remove(block));
  }
  from.lock.lock();
  unlock_after_free(from, bytes, false);
}

bool DevicePoolState::try_put_back(PoolBlock& block, StreamLife& order) noexcept {
  Arena& arena = *block.arena;
  arena.lock.lock();
  if (arena.life.get() != &order) {
    arena.lock.unlock();
    return false;
  }
  arena.freed_at = order.note_free();
  finish_free(block, true);
  return true;
}

[[gnu::noinline]] void DevicePoolState::put_back(PoolBlock& block) noexcept {
  block.arena->lock.lock();
  finish_free(block, false);
}

void DevicePoolState::finish_free(PoolBlock& block, bool in_stream_order) noexcept {
  Arena& arena = *block.arena;
  const std::size_t bytes = block.bytes;
  if (bytes == 0) {
    arena.heap.drop(block);
  } else if (arena.records > many_blocks && bytes <= largest_put_off) {
    arena.heap.free_soon(block);
  } else if (in_stream_order) {
    arena.heap.free_lazily(block);
  } else {
    arena.heap.merge_delayed();
    arena.heap.free(block);
  }
  unlock_after_free(arena, bytes, in_stream_order);
}

// Once the arena is unlocked, only a handle keeps the pool alive.
void DevicePoolState::unlock_after_free(Arena& arena, std::size_t bytes,
                                        bool in_stream_order) noexcept {
  arena.live_bytes.store(arena.live_bytes.load(relaxed) - bytes, relaxed);
  arena.frees += bytes != 0;
  const bool may_be_last = --arena.records == 0 && was_orphaned_.load(relaxed);
  const bool sheds = options_.max_idle_bytes != unlimited;
  if (!may_be_last && !sheds) [[likely]] {
    return arena.lock.unlock();
  }
  const DevicePool keep = handle();
  arena.lock.unlock();
  if (sheds) shed(arena, in_stream_order ? FenceMethod::any : FenceMethod::unobtrusive);
}

[[gnu::flatten]] Allocation pool_allocate(const DevicePool* pool, std::size_t bytes,
                                          std::size_t alignment, const Stream& stream) {
  bool seen_live = false;
  StreamRef home = resolve(stream, seen_live);
  DevicePoolState& state =
      pool != nullptr ? DevicePoolState::of(*pool) : DevicePoolState::default_for(home->context());
  PoolBlock& block = state.allocate(bytes, alignment, ActiveStream(*home, seen_live));
  block.home = home.detach();
  return {block.data, block.ticket()};
}

[[gnu::flatten]] void pool_free(Ticket ticket) noexcept {
  DevicePoolState::free(static_cast<PoolBlock&>(*ticket.record), ticket.device);
}

DevicePool pool_of(const AllocationRecord& record) noexcept {
  return static_cast<const PoolBlock&>(record).arena->pool.handle();
}

}  // namespace gpubuf::detail

#include "pool/bare.hpp"

#include "order/stream_table.hpp"
#include "pool/bare_table.hpp"
#include "pool/device_pool_state.hpp"

namespace gpubuf::detail {
namespace {

struct alignas(128) Shard {
  SpinLock<LockRank::index> lock;
  BareTable blocks;
};

Shard& shard_of(const void* data) {
  constexpr int bits = 6;
  return immortal<std::array<Shard, 1 << bits>>()[BareTable::hash(data) >> (64 - bits)];
}

void free_on(PoolBlock& block, StreamRef home) noexcept {
  if (!home) return DevicePoolState::free_unknown(block);
  block.home = home.detach();
  DevicePoolState::free(block);
}

// A stream of the pool's device that is ordered after `stream`. Empty if none is needed, or if this
// is a CUDA callback and only CUDA could tell which stream is meant.
StreamRef home_for(Context& context, const Stream& stream) {
  if (!context.is_usable()) return {};
  StreamRef given = resolve(stream);
  if (&given->context() == &context) return given;
  // Stream 0 was bound to whichever device is current, but more likely means the memory's.
  const Stream here = given->is_default()
                          ? default_stream_on(context.device(), stream)
                          : Stream::create({.device = context.device(), .non_blocking = true});
  here.wait(stream);
  return resolve(here);
}

[[noreturn]] void throw_not_live(const void* data) {
  refuse("{} is not a live result of DevicePool::allocate", data);
}

// Null if it is not there, or `may_take` refuses it.
template <std::predicate<const PoolBlock&> MayTake>
PoolBlock* take_out(const void* data, MayTake may_take) {
  Shard& shard = shard_of(data);
  const std::lock_guard lock(shard.lock);
  PoolBlock* const block = shard.blocks.find(data);
  if (block == nullptr || !may_take(*block)) return nullptr;
  shard.blocks.erase(data);
  return block;
}

PoolBlock& take_out(const void* data) {
  PoolBlock* const block = take_out(data, [](const PoolBlock&) { return true; });
  if (block == nullptr) throw_not_live(data);
  return *block;
}

// Frees the block unless it returns an address: a stale block may have all that it could be known
// by.
void* enter_or_free(PoolBlock& block, std::size_t slack, std::size_t step, StreamState* stream) {
  OnExit free([&] { free_on(block, stream != nullptr ? StreamRef(*stream) : StreamRef()); });
  for (std::size_t offset = 0; offset <= slack; offset += step) {
    void* const data = static_cast<std::byte*>(block.data) + offset;
    Shard& shard = shard_of(data);
    const std::lock_guard lock(shard.lock);
    if (shard.blocks.insert(data, block)) return free.cancel(), data;
  }
  return nullptr;
}

}  // namespace

// After a device reset, CUDA hands out again addresses that blocks of older pools are still known
// by. Then a larger block is known by an address further in, so that a stale free cannot hit it.
[[gnu::flatten]] void* allocate_bare(DevicePoolState& pool, std::size_t bytes,
                                     std::size_t alignment, StreamState* stream) {
  const std::size_t step = std::max(alignment, block_unit);
  for (std::size_t slack = 0;; slack = 2 * slack + step) {
    Request request = pool.request_for(bytes + slack, alignment);
    request.is_bare = true;
    PoolBlock& block = stream != nullptr ? pool.allocate(request, ActiveStream(*stream))
                                         : pool.allocate_idle(request);
    if (void* const data = enter_or_free(block, slack, step, stream)) return data;
  }
}

void* make_bare(PoolBlock& block, const StreamRef& stream) {
  if (void* const data = enter_or_free(block, 0, block_unit, stream ? &*stream : nullptr))
    return data;
  refuse("bare memory from before a device reset still has this address; deallocate it");
}

PoolBlock& bare_block_at(const void* data) {
  Shard& shard = shard_of(data);
  std::unique_lock lock(shard.lock);
  if (PoolBlock* const block = shard.blocks.find(data)) return *block;
  lock.unlock();
  throw_not_live(data);
}

void free_bare(void* data) {
  if (data != nullptr && !forked()) DevicePoolState::free_unknown(take_out(data));
}

// The block stays in the table until nothing more can fail.
void free_bare(void* data, const Stream& stream) {
  if (data == nullptr || forked()) return;
  if (StreamState* const state = StreamState::of(stream)) {
    PoolBlock* const block = take_out(data, [&](const PoolBlock& found) {
      return &found.arena->pool().context() == &state->context();
    });
    if (block != nullptr) return free_on(*block, StreamRef(*state));
  }
  StreamRef home = home_for(bare_block_at(data).arena->pool().context(), stream);
  free_on(take_out(data), std::move(home));
}

void deallocate_bare(void* data, const Stream& stream) noexcept {
  retry_or_report([&] { free_bare(data, stream); });
}

}  // namespace gpubuf::detail

#include "pool/bare.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <unordered_map>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "order/stream_table.hpp"
#include "pool/device_pool_state.hpp"
#include "pool/resize.hpp"

namespace gpubuf::detail {
namespace {

struct alignas(128) Shard {
  SpinLock<LockRank::bare_table> lock;
  std::unordered_map<const void*, PoolBlock*> blocks;
};

Shard& shard_of(const void* data) {
  constexpr std::size_t shards = 61;
  return immortal<std::array<Shard, shards>>()[to_address(data) / block_unit % shards];
}

// Null if a stale block has every address that `block` could be known by.
void* enter(PoolBlock& block, std::size_t slack, std::size_t step) {
  for (std::size_t offset = 0; offset <= slack; offset += step) {
    void* const data = static_cast<std::byte*>(block.data) + offset;
    Shard& shard = shard_of(data);
    const std::lock_guard lock(shard.lock);
    if (shard.blocks.try_emplace(data, &block).second) return data;
  }
  return nullptr;
}

void free_on(PoolBlock& block, StreamRef home) noexcept {
  block.home = home.detach();
  DevicePoolState::free(block);
}

// A stream of the pool's device that is ordered after `stream`. Empty if none is needed, or if this
// is a CUDA callback and only CUDA could tell which stream is meant.
StreamRef home_for(Context& context, const Stream& stream) {
  const Context::Status status = running() ? context.status() : Context::Status::dead;
  if (status == Context::Status::dead) return {};
  if (status == Context::Status::in_callback) {
    StreamState* const state = StreamState::of(stream);
    return state != nullptr && &state->context() == &context ? StreamRef(*state) : StreamRef();
  }
  StreamRef given = resolve(stream);
  if (&given->context() == &context) return given;
  // Stream 0 was bound to whichever device is current, but more likely means the memory's.
  const Stream here = given->is_default() ? default_stream_on(context.device(), stream)
                                          : Stream::create({.device = context.device()});
  here.wait(stream);
  return resolve(here);
}

PoolBlock& block_at(const void* data) {
  Shard& shard = shard_of(data);
  std::unique_lock lock(shard.lock);
  if (const auto found = shard.blocks.find(data); found != shard.blocks.end())
    return *found->second;
  lock.unlock();
  throw std::invalid_argument(
      formatted("gpubuf: {} is not a live result of DevicePool::allocate", data));
}

// The block stays in the table until nothing more can fail.
void free_bare(void* data, const Stream& stream) {
  PoolBlock& block = block_at(data);
  StreamRef home = home_for(block.arena->pool().context(), stream);
  Shard& shard = shard_of(data);
  std::unique_lock lock(shard.lock);
  shard.blocks.erase(data);
  lock.unlock();
  free_on(block, std::move(home));
}

// Frees the block unless it returns an address.
void* enter_or_free(PoolBlock& block, std::size_t slack, std::size_t step,
                    const StreamRef& stream) {
  try {
    if (void* const data = enter(block, slack, step)) return data;
  } catch (...) {
    free_on(block, stream);
    throw;
  }
  free_on(block, stream);
  return nullptr;
}

}  // namespace

// After a device reset, CUDA hands out again addresses that blocks of older pools are still known
// by. Then a larger block is known by an address further in, so that a stale free cannot hit it.
void* allocate_bare(DevicePoolState& pool, std::size_t bytes, std::size_t alignment,
                    const StreamRef& stream) {
  const std::size_t step = std::max(alignment, block_unit);
  for (std::size_t slack = 0;; slack = 2 * slack + step) {
    Request request = pool.request_for(bytes + slack, alignment);
    request.is_bare = true;
    PoolBlock& block = pool.allocate(request, ActiveStream(*stream));
    if (void* const data = enter_or_free(block, slack, step, stream)) return data;
  }
}

void* make_bare(PoolBlock& block, const StreamRef& stream) {
  if (void* const data = enter_or_free(block, 0, block_unit, stream)) return data;
  throw std::invalid_argument(
      "gpubuf: bare memory from before a device reset still has this address; deallocate it");
}

bool try_resize_bare(void* data, std::size_t bytes, const Stream& stream) {
  check_request(bytes, 1);
  const StreamRef state = resolve(stream);
  PoolBlock& block = block_at(data);
  return block.data == data &&
         try_resize_block(block, bytes, ActiveStream(*state), Moving::forbidden) != nullptr;
}

void deallocate_bare(void* data, const Stream& stream) noexcept {
  if (data != nullptr && !forked()) retry_or_report([&] { free_bare(data, stream); });
}

}  // namespace gpubuf::detail

#include "pool/bare.hpp"

#include <array>
#include <stdexcept>
#include <unordered_map>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "order/stream_table.hpp"
#include "pool/device_pool_state.hpp"

namespace gpubuf::detail {
namespace {

struct alignas(128) Shard {
  SpinLock lock;
  std::unordered_map<const void*, PoolBlock*> blocks;
};

Shard& shard_of(const void* data) {
  constexpr std::size_t shards = 61;
  return immortal<std::array<Shard, shards>>()[to_address(data) / heap::granule % shards];
}

// The block stays in the table until nothing more can fail.
void free_bare(void* data, const Stream& stream) {
  Shard& shard = shard_of(data);
  std::unique_lock lock(shard.lock);
  const auto found = shard.blocks.find(data);
  PoolBlock* const block = found != shard.blocks.end() ? found->second : nullptr;
  lock.unlock();
  if (block == nullptr) {
    throw std::invalid_argument(
        formatted("gpubuf: {} is not a live result of DevicePool::allocate", data));
  }
  Context& context = block->arena->pool.context();
  StreamRef home = running() && context.alive() ? resolve(stream) : StreamRef();
  if (home && &home->context() != &context) {
    const Stream here = Stream::create({.device = context.device()});
    here.wait(stream);
    home = resolve(here);
  }
  lock.lock();
  shard.blocks.erase(data);
  lock.unlock();
  block->home = home.detach();
  DevicePoolState::free(*block, context.device());
}

}  // namespace

void* allocate_bare(DevicePoolState& pool, std::size_t bytes, std::size_t alignment,
                    const StreamRef& stream) {
  PoolBlock& block = pool.allocate(bytes, alignment, ActiveStream(*stream));
  try {
    Shard& shard = shard_of(block.data);
    const std::lock_guard lock(shard.lock);
    shard.blocks.insert_or_assign(block.data, &block);
  } catch (...) {
    block.home = StreamRef(stream).detach();
    DevicePoolState::free(block, pool.context().device());
    throw;
  }
  return block.data;
}

void deallocate_bare(void* data, const Stream& stream) noexcept {
  if (data != nullptr && !forked()) retry_or_report([&] { free_bare(data, stream); });
}

}  // namespace gpubuf::detail

// The pool's handle, and bare allocation, which has to find a block from its address.
#include <array>
#include <gpubuf/device_pool.hpp>
#include <gpubuf/policies.hpp>
#include <stdexcept>
#include <unordered_map>

#include "memory/device_pool_state.hpp"
#include "runtime/errors.hpp"
#include "runtime/stream_table.hpp"
#include "runtime/text.hpp"

namespace gpubuf {

using namespace detail;

namespace {

struct alignas(128) Shard {
  SpinLock lock;
  std::unordered_map<const void*, PoolBlock*> blocks;
};

Shard& shard_of(const void* data) {
  constexpr std::size_t shards = 61;
  return immortal<std::array<Shard, shards>>()[to_address(data) / heap::granule % shards];
}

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

void deallocate_bare(void* data, const Stream& stream) noexcept {
  if (data != nullptr && !forked()) attempt([&] { free_bare(data, stream); });
}

}  // namespace

DevicePool::DevicePool(const DevicePoolOptions& options)
    : DevicePool(DevicePoolState::create(options)) {}

DevicePool::DevicePool(DevicePoolState& state) noexcept : state_(&state) { state.retain(); }

DevicePool::DevicePool(const DevicePool& other) noexcept : DevicePool(*other.state_) {}

DevicePool::~DevicePool() { state_->release(); }

DevicePool DevicePool::default_pool(int device) {
  return DevicePoolState::default_for(Context::of(device)).handle();
}

void* DevicePool::allocate(std::size_t bytes, const Stream& stream, std::size_t alignment) const {
  check_request(bytes, alignment);
  return bytes == 0 ? nullptr : allocate_bare(*state_, bytes, alignment, resolve(stream));
}

void DevicePool::deallocate(void* data, std::size_t, const Stream& stream) const noexcept {
  deallocate_bare(data, stream);
}

PoolStats DevicePool::stats() const { return state_->stats(); }

void DevicePool::reset_peaks() const { state_->reset_peaks(); }

void DevicePool::trim(std::size_t keep_bytes) const { state_->trim(keep_bytes); }

int DevicePool::device() const noexcept { return state_->context().device(); }

Backing DevicePool::backing() const noexcept { return state_->backing(); }

void* Pooled::allocate(std::size_t bytes, const Stream& stream) const {
  return (pool_ ? *pool_ : DevicePool::default_pool(stream.device())).allocate(bytes, stream);
}

void Pooled::deallocate(void* data, std::size_t, const Stream& stream) const noexcept {
  deallocate_bare(data, stream);
}

}  // namespace gpubuf

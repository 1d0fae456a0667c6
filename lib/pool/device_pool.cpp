// The pool's handle: making pools, and the default pool of each device.
#include <gpubuf/device_pool.hpp>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "observe/sanitizer.hpp"
#include "order/stream_table.hpp"
#include "pool/bare.hpp"
#include "pool/device_pool_state.hpp"

namespace gpubuf {
namespace detail {
namespace {

// Below this, rounding a limit down to whole pages would take a noticeable part of it.
constexpr std::size_t smallest_paged_limit = 32 * mib;

Backing choose_backing(const Context& context, const DevicePoolOptions& options) {
  if (options.backing == Backing::slabs) return Backing::slabs;
  const bool can_map = context.traits().maps_memory;
  if (options.backing == Backing::virtual_memory && !can_map) {
    throw CudaError(cudaErrorNotSupported, "cuMemCreate",
                    formatted("device {} has no virtual memory; use Backing::slabs or "
                              "Backing::automatic",
                              context.device()));
  }
  const bool odd_limit =
      options.max_bytes < smallest_paged_limit && options.max_bytes % huge_page_bytes != 0;
  const bool maps = options.backing == Backing::virtual_memory ||
                    (can_map && !odd_limit && !sanitizer::attached());
  return maps ? Backing::virtual_memory : Backing::slabs;
}

DevicePool make_pool(const DevicePoolOptions& options) {
  refuse_if(options.max_bytes == 0, "a pool's max_bytes is 0; leave it out for no limit");
  refuse_if(options.initial_bytes > options.max_bytes, "initial_bytes ({}) exceeds max_bytes ({})",
            options.initial_bytes, options.max_bytes);
  check_request(options.initial_bytes, 1);
  Context& context = Context::of(options.device);
  const CallScope scope(context);
  DevicePoolOptions chosen = options;
  chosen.backing = choose_backing(context, options);
  if (chosen.max_idle_bytes > max_object_bytes) chosen.max_idle_bytes = unlimited;
  return DevicePoolState::create(context, chosen);
}

}  // namespace

DevicePoolState& make_default_pool(Context& context) {
  static Mutex<LockRank::settings> mutex;
  const std::lock_guard lock(mutex);
  auto& slot = default_pools[static_cast<std::size_t>(context.device())];
  const DefaultPool* const present = slot.load();
  if (present != nullptr && present->context == &context) return *present->pool;
  const DevicePool pool({.device = context.device()});
  DevicePoolState& state = DevicePoolState::of(pool);
  slot.store(new DefaultPool{&context, &state, present});
  state.retain();
  if (present != nullptr) present->pool->release();
  return state;
}

}  // namespace detail

using namespace detail;

DevicePool::DevicePool(const DevicePoolOptions& options) : DevicePool(make_pool(options)) {}

DevicePool::DevicePool(DevicePoolState& state) noexcept : state_(&state) { state.retain(); }

DevicePool::DevicePool(const DevicePool& other) noexcept : DevicePool(*other.state_) {}

DevicePool::~DevicePool() { state_->release(); }

DevicePool DevicePool::default_pool(int device) {
  return default_pool_of(Context::of(device)).handle();
}

void* DevicePool::allocate(std::size_t bytes, const Stream& stream, std::size_t alignment) const {
  check_request(bytes, alignment);
  if (bytes == 0) return nullptr;
  StreamState* const counted = StreamState::of(stream);
  if (counted == nullptr) return allocate_bare(*state_, bytes, alignment, &*resolve(stream));
  // The caller's count keeps it, which saves two atomic updates.
  refuse_if_forked();
  counted->context().require_alive();
  return allocate_bare(*state_, bytes, alignment, counted);
}

void* DevicePool::allocate(std::size_t bytes) const {
  check_request(bytes, 1);
  return bytes == 0 ? nullptr : allocate_bare(*state_, bytes, 1, {});
}

void DevicePool::deallocate(void* data) const noexcept {
  retry_or_report([&] { free_bare(data); });
}

void DevicePool::deallocate(void* data, const Stream& stream) const noexcept {
  deallocate_bare(data, stream);
}

PoolStats DevicePool::stats() const { return state_->stats(); }

void DevicePool::reset_peaks() const { state_->reset_peaks(); }

void DevicePool::trim(std::size_t keep_bytes) const { state_->trim(keep_bytes); }

int DevicePool::device() const noexcept { return state_->context().device(); }

Backing DevicePool::backing() const noexcept { return state_->backing(); }

}  // namespace gpubuf

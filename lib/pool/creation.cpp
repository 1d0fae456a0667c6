#include "pool/creation.hpp"

#include <stdexcept>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "observe/sanitizer.hpp"
#include "pool/device_pool_state.hpp"

namespace gpubuf::detail {
namespace {

// Below this, rounding a limit down to whole pages would take a noticeable part of it.
constexpr std::size_t smallest_paged_limit = 32 * mib;

void check_options(const DevicePoolOptions& options) {
  if (options.max_bytes == 0) {
    throw std::invalid_argument("gpubuf: a pool's max_bytes is 0; leave it out for no limit");
  }
  if (options.initial_bytes > options.max_bytes) {
    throw std::invalid_argument(formatted("gpubuf: initial_bytes ({}) exceeds max_bytes ({})",
                                          options.initial_bytes, options.max_bytes));
  }
  check_request(options.initial_bytes, 1);
}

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

}  // namespace

std::array<std::atomic<const DefaultPool*>, max_devices> default_pools{};

DevicePool make_pool(const DevicePoolOptions& options) {
  check_options(options);
  Context& context = Context::of(options.device);
  const CallScope scope(context);
  DevicePoolOptions chosen = options;
  chosen.backing = choose_backing(context, options);
  if (chosen.max_idle_bytes > max_object_bytes) chosen.max_idle_bytes = unlimited;
  return DevicePoolState::create(context, chosen);
}

DevicePoolState& make_default_pool(Context& context) {
  static Mutex<LockRank::settings> mutex;
  const std::lock_guard lock(mutex);
  auto& slot = default_pools[static_cast<std::size_t>(context.device())];
  const DefaultPool* const present = slot.load();
  if (present != nullptr && present->context == &context) return *present->pool;
  const DevicePool pool = make_pool({.device = context.device()});
  DevicePoolState& state = DevicePoolState::of(pool);
  slot.store(new DefaultPool{&context, &state, present});
  state.retain();
  if (present != nullptr) present->pool->release();
  return state;
}

}  // namespace gpubuf::detail

// Making device pools, and the default pool of each device.
#pragma once

#include <array>
#include <atomic>
#include <gpubuf/device_pool.hpp>

#include "cuda/context.hpp"

namespace gpubuf::detail {

/// Throws std::invalid_argument for options that make no sense.
DevicePool make_pool(const DevicePoolOptions& options);

struct DefaultPool {
  Context* context;
  DevicePoolState* pool;  // holds a handle until the context has died
  const DefaultPool* previous;
};

extern std::array<std::atomic<const DefaultPool*>, max_devices> default_pools;

DevicePoolState& make_default_pool(Context& context);

inline DevicePoolState& default_pool_of(Context& context) {
  const DefaultPool* const present =
      default_pools[static_cast<std::size_t>(context.device())].load(std::memory_order_acquire);
  return present != nullptr && present->context == &context ? *present->pool
                                                            : make_default_pool(context);
}

}  // namespace gpubuf::detail

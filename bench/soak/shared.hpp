// What all workers share.
#pragma once

#include <atomic>
#include <gpubuf/gpubuf.hpp>

#include "soak/runtime.hpp"
#include "soak/tally.hpp"
#include "support/budget.hpp"

namespace bench::soak {

inline constexpr unsigned worker_count = 16;

/// Every live byte is leased from a budget of half its pool's limit, so every request fits. Whoever
/// needs both leases takes the device's first.
struct Shared {
  const Runtime runtime = start_runtime();
  Tally tally;
  Budget device_budget{runtime.device_limit / 2};
  Budget pinned_budget{runtime.pinned_limit / 2};
  const gpubuf::DevicePool device_pool{{.max_bytes = runtime.device_limit}};
  const gpubuf::PinnedPool pinned_pool{{.max_bytes = runtime.pinned_limit}};
  std::atomic<long> foreign_owners = 0;  ///< that have not been released
};

}  // namespace bench::soak

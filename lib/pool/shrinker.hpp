// Giving a device pool's memory back to the driver.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <gpubuf/device_pool.hpp>
#include <set>

#include "base/mutex.hpp"
#include "order/deferred.hpp"
#include "pool/supply.hpp"

namespace gpubuf::detail {

/// Unmapping does not wait for the GPU, so only idle pages go. Thread-safe.
class Shrinker {
public:
  Shrinker(Context& context, PoolSpace& space, Supply& supply, std::size_t max_idle_bytes) noexcept
      : context_(context), space_(space), supply_(supply), max_idle_bytes_(max_idle_bytes) {}

  /// Gathers from every stream, and releases what is idle until `keep_bytes` are reserved. It looks
  /// up to `looks` times for space that is not idle yet, and tells what is left of that.
  Transit::Pending trim(std::size_t keep_bytes, int looks);

  /// Supply::take_all_that_is_idle, with no page on its way back to the driver meanwhile. Pages
  /// that cannot be moved are released, if that could make room.
  [[nodiscard]] Supply::Attempt take_all_that_is_idle(const Demand& demand);
  [[nodiscard]] Supply::Attempt take_all_that_is_idle(Extension& extension);

  // The bound on idle memory. Only a pool that has one keeps a total of the live bytes in its
  // arenas.

  [[nodiscard]] bool is_bounded() const noexcept { return max_idle_bytes_ != unlimited; }
  void count_allocation(std::size_t bytes) noexcept { live_bytes_ += bytes; }
  void count_free(std::size_t bytes) noexcept { live_bytes_ -= bytes; }
  [[nodiscard]] bool has_too_much_idle() const noexcept;
  /// Releases a stream's space in transit in the background, as it becomes idle. `pool` is kept.
  void shed(const LifePtr& life, FenceMethod method, const DevicePool& pool);

  /// Freeing a slab waits for the device.
  [[nodiscard]] Lane lane() const noexcept {
    return space_.pages.source().can_move() ? Lane::prompt : Lane::blocking;
  }

private:
  [[nodiscard]] std::size_t bytes_in_use() const noexcept {
    return live_bytes_.load() + space_.holdings.bytes();
  }
  void release_idle(std::size_t keep_bytes);  // needs release_mutex_
  void finish_shedding(const LifePtr& life, const DevicePool& pool);

  Context& context_;
  PoolSpace& space_;
  Supply& supply_;
  const std::size_t max_idle_bytes_;

  alignas(128) std::atomic<std::size_t> live_bytes_{0};
  Mutex<LockRank::pool_release> release_mutex_;  // held while pages are on their way back
  Mutex<LockRank::shedding> shedding_mutex_;
  std::set<std::uint64_t> shedding_;  // the lives that have a job, so that none has two
};

}  // namespace gpubuf::detail

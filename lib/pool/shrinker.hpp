// Giving a device pool's memory back to the driver.
#pragma once

#include <atomic>
#include <cstddef>
#include <gpubuf/device_pool.hpp>

#include "order/deferred.hpp"
#include "pool/supply.hpp"
#include "space/pool_space.hpp"

namespace gpubuf::detail {

/// Unmapping does not wait for the GPU, so only idle pages go. Thread-safe.
class Shrinker {
public:
  Shrinker(Context& context, PoolSpace& space, Supply& supply, std::size_t max_idle_bytes) noexcept
      : context_(context), space_(space), supply_(supply), max_idle_bytes_(max_idle_bytes) {}

  enum class Barrier : bool { never, if_it_helps };
  /// Collects from every stream, and releases what is idle until `keep_bytes` are reserved. Tells
  /// what is left that is not idle.
  PoolSpace::Pending trim(std::size_t keep_bytes, Barrier barrier);

  // The bound on idle memory. Only a pool that has one keeps a total of the live bytes in its
  // arenas.
  [[nodiscard]] bool is_bounded() const noexcept { return max_idle_bytes_ != unlimited; }
  void count_allocation(std::size_t bytes) noexcept { live_bytes_ += bytes; }
  void count_free(std::size_t bytes) noexcept { live_bytes_ -= bytes; }
  [[nodiscard]] bool has_too_much_idle() const noexcept;
  /// Releases pages in the background, as what `life` has freed becomes idle. An arena has one such
  /// job at a time. `life` may be null, and `pool` is kept. Makes no CUDA call.
  void shed(Arena& arena, const LifePtr& life, const DevicePool& pool);
  /// The same after a free that could leave no mark, as in a CUDA callback. It takes a barrier.
  void shed_unmarked(Arena& arena, const LifePtr& life, const DevicePool& pool);

  /// Freeing a slab waits for the device.
  [[nodiscard]] JobKind job_kind() const noexcept {
    return space_.pages.maps() ? JobKind::prompt : JobKind::blocking;
  }

private:
  [[nodiscard]] std::size_t bytes_in_use() const noexcept {
    return live_bytes_.load() + space_.holdings.bytes();
  }
  void shed_after(const FencePtr& fence, Arena& arena, const LifePtr& life, const DevicePool& pool);
  void finish_shedding(Arena& arena, const LifePtr& life, const DevicePool& pool);

  Context& context_;
  PoolSpace& space_;
  Supply& supply_;
  const std::size_t max_idle_bytes_;
  alignas(128) std::atomic<std::size_t> live_bytes_{0};
};

}  // namespace gpubuf::detail

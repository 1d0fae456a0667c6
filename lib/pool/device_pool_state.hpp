// The device pool behind its handles: it owns the parts, and takes a block through them.
#pragma once

#include <atomic>
#include <gpubuf/device_pool.hpp>
#include <optional>

#include "lifetime/retirement.hpp"
#include "order/active_stream.hpp"
#include "pool/limit.hpp"

namespace gpubuf::detail {

class DevicePoolState {
public:
  /// The options must have been checked, and their backing chosen. Needs a CallScope.
  static DevicePool create(Context& context, const DevicePoolOptions& options);
  static DevicePoolState& of(const DevicePool& pool) noexcept { return *pool.state_; }

  /// The caller has a handle, or a block.
  [[nodiscard]] DevicePool handle() noexcept { return DevicePool(*this); }
  /// Leaves `handle` empty if the pool is ending.
  void try_handle(std::optional<DevicePool>& handle) noexcept;
  void retain() noexcept { holds_.fetch_add(one_retain + 1, std::memory_order_relaxed); }
  void release() noexcept;

  /// The block's record is complete but for its home.
  [[nodiscard]] PoolBlock& allocate(std::size_t bytes, std::size_t alignment,
                                    const ActiveStream& stream);
  /// In the order of the record's home, which need not be the stream that allocated it. It has none
  /// only in a CUDA callback, or if the device has been reset.
  static void free(PoolBlock& block) noexcept;

  [[nodiscard]] PoolStats stats();
  void reset_peaks();
  void trim(std::size_t keep_bytes);
  /// For another pool's sake. Returns the bytes that the GPU has yet to finish with.
  [[nodiscard]] std::size_t give_up_idle();

  [[nodiscard]] Context& context() const noexcept { return context_; }
  [[nodiscard]] Backing backing() const noexcept { return backing_; }
  [[nodiscard]] const PoolSpace& space() const noexcept { return space_; }

private:
  // The low half of holds_ counts handles, and arenas that hold the pool for their buffers. The
  // high half counts retains, so that one which has come and gone can be noticed.
  static constexpr std::uint64_t one_retain = std::uint64_t{1} << 32;

  DevicePoolState(Context& context, const DevicePoolOptions& options);
  ~DevicePoolState() = default;

  PoolBlock& allocate_slow(const Request& request, const ActiveStream& stream);
  void announce(PoolBlock& block, const ActiveStream& stream) noexcept;
  /// False if the block's arena is not that stream's. A null order is for a block that is idle.
  [[nodiscard]] bool try_put_back(PoolBlock& block, StreamLife* order) noexcept;
  void free_slow(PoolBlock& block, Retirement& retirement, Context::Status status);
  void free_later(PoolBlock& block, Prerequisites prerequisites);
  void after_free(Arena& arena, std::size_t bytes, const LifePtr& order) noexcept;
  void dismantle();

  // Read on every allocation, and never written.
  Context& context_;
  DeviceShare& device_;
  const Backing backing_;
  const std::size_t red_zone_;  // after each block, under the sanitizer
  const bool announces_;        // whether an allocation is announced even with the hooks off

  PoolSpace space_;
  Supply supply_;
  Shrinker shrinker_;
  Limit limit_;
  alignas(128) std::atomic<std::uint64_t> holds_{0};
};

}  // namespace gpubuf::detail

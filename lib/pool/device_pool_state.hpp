// The device pool behind its handles: it owns the parts, and takes a block through them.
#pragma once

#include <array>
#include <atomic>
#include <gpubuf/device_pool.hpp>
#include <optional>

#include "cuda/context.hpp"
#include "lifetime/retirement.hpp"
#include "observe/history.hpp"
#include "observe/out_of_memory.hpp"
#include "order/active_stream.hpp"
#include "pool/limit.hpp"

namespace gpubuf::detail {

class DevicePoolState;

/// The graph layer's: a block for a capturing stream, complete but for its home. Needs a CallScope.
PoolBlock& allocate_in_capture(DevicePoolState& pool, const Request& request,
                               const ActiveStream& stream);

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

  [[nodiscard]] Request request_for(std::size_t bytes, std::size_t alignment) const noexcept {
    return {bytes, bytes == 0 ? 0 : round_up(bytes, block_unit) + red_zone_,
            alignment > block_unit ? alignment : 1};
  }
  /// The block's record is complete but for its home.
  [[nodiscard]] PoolBlock& allocate(const Request& request, const ActiveStream& stream);
  /// Memory that is idle, and so ready for every stream.
  [[nodiscard]] PoolBlock& allocate_idle(const Request& request);
  /// For a block with no home, whose uses are unknown. It goes through the quarantine.
  static void free_unknown(PoolBlock& block) noexcept;
  /// In the order of the record's home, which need not be the stream that allocated it. It has none
  /// only in a CUDA callback, or if the device has been reset.
  static void free(PoolBlock& block) noexcept;

  [[nodiscard]] PoolStats stats();
  [[nodiscard]] Snapshot snapshot();
  [[nodiscard]] OutOfMemoryHook& out_of_memory_handler() noexcept { return out_of_memory_; }
  void reset_peaks();
  void trim(std::size_t keep_bytes);
  /// For another pool's sake.
  [[nodiscard]] PoolSpace::Pending give_up_idle(Shrinker::Barrier barrier);

  [[nodiscard]] Context& context() const noexcept { return context_; }
  [[nodiscard]] Backing backing() const noexcept { return backing_; }

  // For those who use the pool's memory in other ways: space owners, resizing and sleep.

  [[nodiscard]] PoolSpace& space() noexcept { return space_; }
  [[nodiscard]] Supply& supply() noexcept { return supply_; }
  [[nodiscard]] Budget& budget() noexcept { return limit_.budget(); }
  [[nodiscard]] bool is_sanitized() const noexcept { return red_zone_ != 0; }
  [[nodiscard]] bool bounds_idle_memory() const noexcept { return shrinker_.is_bounded(); }

  /// What `sleep` has saved. The lock is held while the pool falls asleep or wakes.
  struct Saved {
    Mutex<LockRank::pool_sleep> mutex;
    std::shared_ptr<void> contents;
  };
  [[nodiscard]] Saved& saved() noexcept { return saved_; }

  /// Throws if the pool is asleep, or the stream is another device's or in a spoiled capture.
  void require_usable_on(const ActiveStream& stream);
  /// Gives the out-of-memory handler its say if `attempt` fails. Not under a lock or a CallScope.
  template <std::invocable Attempt>
  decltype(auto) retrying(Attempt attempt) {
    return out_of_memory_.retrying(attempt, [&] {
      return PoolSurvey{stats().live_blocks, [pool = handle()] { return of(pool).snapshot(); }};
    });
  }

  // These need a CallScope, and all but the last wait at the limit like an allocation.
  /// A buffer of a capture that shares nothing, and so may hold state from one launch to the next.
  [[nodiscard]] PoolBlock& allocate_for_graph(const Request& request, const ActiveStream& stream);
  void extend(Extension& extension);
  /// One idle range that has room for a block, and `ample` bytes if they come easily.
  void lend(const Request& request, std::size_t ample, heap::Bundle& into);
  [[noreturn]] void throw_out_of_memory(std::size_t bytes, Shortage shortage) const {
    limit_.throw_out_of_memory(bytes, shortage);
  }
  /// What was lent, once it is idle again.
  void take_back(heap::Bundle&& lent) noexcept;
  /// Call when a block has been resized in the order of `life`.
  void after_resize(PoolBlock& block, std::size_t old_bytes, StreamState& stream) noexcept;

  /// All that must be over for a block to be idle. Safe in a CUDA callback.
  [[nodiscard]] Prerequisites prerequisites_of(Retirement& retirement);

  // Telling the debugging aids. A resize is a free and an allocation, neither of which is filled.
  void announce(PoolBlock& block, const ActiveStream* stream) noexcept;
  void announce_resized(const PoolBlock& block, const StreamLife& life) noexcept;
  static void announce_free(const PoolBlock& block, cudaStream_t stream) noexcept;

private:
  // The low half of holds_ counts handles, and arenas that hold the pool for their buffers. The
  // high half counts retains, so that one which has come and gone can be noticed.
  static constexpr std::uint64_t one_retain = std::uint64_t{1} << 32;

  DevicePoolState(Context& context, const DevicePoolOptions& options);
  ~DevicePoolState() = default;

  PoolBlock& allocate_slow(const Request& request, const ActiveStream& stream);
  PoolBlock& take_or_wait(const Request& request, const ActiveStream* stream);
  void put_back_unused(PoolBlock& block) noexcept;

  /// Who frees a block, and so in whose order its space is.
  struct Order {
    LifePtr life;  // null for a block that is idle
    Stamp stamp = no_work;
    StreamState* stream = nullptr;  // if this is a user's call that may give it a mark
  };
  void free_at_home(PoolBlock& block, StreamState& home);
  void put_back(PoolBlock& block, const Order& order);
  [[nodiscard]] PoolBlock& end_in_range(PoolBlock& block);
  void free_slow(PoolBlock& block, Retirement& retirement, Context::Status status);
  void free_later(PoolBlock& block, Retirement& retirement, Prerequisites uses);
  void after_free(Arena& arena, std::size_t bytes, const Order& order, bool wants_mark) noexcept;
  void pass_on_free_space(Arena& arena, const Order& order, bool wants_mark) noexcept;
  void dismantle();

  // Read on every allocation, and never written.
  Context& context_;
  const Backing backing_;
  const std::size_t red_zone_;  // after each block, under the sanitizer
  const bool announces_;        // whether an allocation is announced even with the hooks off

  PoolSpace space_;
  Supply supply_;
  Shrinker shrinker_;
  Limit limit_;
  PoolHistory history_{this};
  OutOfMemoryHook out_of_memory_;
  Saved saved_;
  alignas(128) std::atomic<std::uint64_t> holds_{0};
};

struct DefaultPool {
  Context* context;
  DevicePoolState* pool;  // holds a handle until the context has died
  const DefaultPool* previous;
};

inline constinit std::array<std::atomic<const DefaultPool*>, max_devices> default_pools{};

DevicePoolState& make_default_pool(Context& context);

inline DevicePoolState& default_pool_of(Context& context) {
  const DefaultPool* const present =
      default_pools[static_cast<std::size_t>(context.device())].load(std::memory_order_acquire);
  return present != nullptr && present->context == &context ? *present->pool
                                                            : make_default_pool(context);
}

}  // namespace gpubuf::detail

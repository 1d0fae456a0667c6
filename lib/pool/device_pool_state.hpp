// The device pool behind its handles. Its members are defined by job:
//   device_pool_blocks.cpp   allocating and freeing
//   device_pool_supply.cpp   finding memory for an arena that has run out
//   device_pool_parcels.cpp  moving free space between arenas
//   device_pool_shrink.cpp   giving memory back
//   device_pool_state.cpp    the pool's own life, and statistics
#pragma once

#include <atomic>
#include <gpubuf/device_pool.hpp>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "lifetime/retirement.hpp"
#include "order/active_stream.hpp"
#include "pages/page_source.hpp"
#include "pool/arena.hpp"

namespace gpubuf::detail {

/// Free space is in one of three places: a stream's arena, a parcel on its way out of one, or the
/// central arena. Locks are taken in this order: the registry of pools, shrink_mutex_, mutex_, and
/// then either one arena's or a StreamState's.
class DevicePoolState {
public:
  static DevicePool create(const DevicePoolOptions& options);
  static DevicePoolState& default_for(Context& context);
  static DevicePoolState& of(const DevicePool& pool) noexcept { return *pool.state_; }
  DevicePool handle() noexcept { return DevicePool(*this); }

  /// Gives back what the pools of a device hold idle, without waiting for the GPU.
  static void reclaim(Context& context, const DevicePoolState* except = nullptr);

  void retain() noexcept { handles_.fetch_add(1, std::memory_order_relaxed); }
  void release() noexcept;

  /// The block's record is complete but for its home.
  PoolBlock& allocate(std::size_t bytes, std::size_t alignment, const ActiveStream& stream);
  /// In the order of the record's home, which need not be the stream that allocated it.
  static void free(PoolBlock& block, int device) noexcept;

  [[nodiscard]] PoolStats stats();
  void reset_peaks();
  void trim(std::size_t keep_bytes);

  [[nodiscard]] Context& context() const noexcept { return context_; }
  [[nodiscard]] Backing backing() const noexcept { return options_.backing; }

private:
  using FenceMethod = StreamState::FenceMethod;

  struct Request {
    std::size_t bytes;
    std::size_t size;  // as the heap sees it
    std::size_t alignment;
  };

  /// Free space that is idle once its stream has passed the fence.
  struct Parcel {
    std::shared_ptr<StreamLife> life;
    std::uint64_t freed_at = 0;
    std::optional<FencePtr> fence;
    std::vector<heap::Range> ranges;
  };

  DevicePoolState(Context& context, const DevicePoolOptions& options);
  ~DevicePoolState();

  // device_pool_blocks.cpp
  PoolBlock* take(Arena& arena, const StreamLife* life, const Request& request,
                  heap::Heap::Search search);
  void sample_peak(Arena& arena, bool new_high) noexcept;
  void announce(PoolBlock& block, const ActiveStream& stream) noexcept;
  void free_slow(PoolBlock& block, Retirement& retirement);
  void free_on_other_stream(PoolBlock& block, const ActiveStream& home);
  /// False if the block's arena is not that stream's.
  bool try_put_back(PoolBlock& block, StreamLife& order) noexcept;
  /// For a block that is idle.
  void put_back(PoolBlock& block) noexcept;
  void finish_free(PoolBlock& block, bool in_stream_order) noexcept;
  void unlock_after_free(Arena& arena, std::size_t bytes, bool in_stream_order) noexcept;

  // device_pool_supply.cpp; all but the first need mutex_
  PoolBlock& supply(const Request& request, const ActiveStream& stream);
  PoolBlock& supply_under_pressure(std::unique_lock<std::mutex>& lock, Arena& arena,
                                   const Request& request, const ActiveStream& stream);
  Arena& arena_for(StreamState& stream);
  PoolBlock* take_or_refill(Arena& arena, const Request& request);
  PoolBlock* take_after_growing(Arena& arena, const Request& request);
  bool grow(Arena& arena, std::size_t bytes);
  [[nodiscard]] bool could_fit(std::size_t bytes) const;
  [[noreturn]] void throw_out_of_memory(const Request& request) const;

  // device_pool_parcels.cpp; all need mutex_
  /// Has room for one range. A null life is for space that is idle already.
  Parcel& new_parcel(std::shared_ptr<StreamLife> life);
  void pack(Arena& arena, std::size_t smallest);
  void pack_spare(const Arena& wanting, std::size_t room);
  void pack_all();
  /// Moves what is idle to the central arena. If `only` is given, `method` is for it alone.
  void collect(FenceMethod method, const StreamLife* only = nullptr);
  static void unpack(Parcel& parcel, Arena& arena);
  /// What the parcels still wait for.
  [[nodiscard]] Prerequisites pending() const;

  // device_pool_shrink.cpp
  void release_idle(std::size_t keep_bytes);
  void shed(Arena& arena, FenceMethod method) noexcept;
  void dismantle();
  [[nodiscard]] Lane release_lane() const noexcept {
    return backing() == Backing::slabs ? Lane::blocking : Lane::prompt;
  }

  // device_pool_state.cpp
  [[nodiscard]] std::size_t live_bytes() const noexcept;
  [[nodiscard]] bool has_records() const noexcept;
  std::size_t raise_peak(std::size_t live) noexcept;
  void enlist();
  void delist() noexcept;

  // Read on every allocation, and next to never written.
  Context& context_;
  DevicePoolOptions options_;
  const std::size_t red_zone_;             // after each block, under the sanitizer
  std::atomic<bool> was_orphaned_{false};  // its last handle has gone at some time
  std::atomic<Arena*> arenas_{&central_};  // a list that only grows
  std::atomic<std::size_t> arena_count_{1};
  ArenaTable table_;

  alignas(128) std::atomic<std::size_t> handles_{0};  // reaches 0 under mutex_ only
  std::atomic<std::size_t> peak_live_bytes_{0};
  std::atomic<std::size_t> reserved_bytes_{0};
  std::unique_ptr<PageSource> source_;

  std::mutex shrink_mutex_;  // held while pages are on their way back to the driver
  std::mutex mutex_;         // guards the rest, and moving space between arenas
  std::map<std::uintptr_t, Page> pages_;
  std::list<Parcel> parcels_;
  std::size_t peak_reserved_bytes_ = 0;
  Arena* next_to_visit_ = nullptr;
  bool dead_ = false;
  Arena central_{*this};
};

}  // namespace gpubuf::detail

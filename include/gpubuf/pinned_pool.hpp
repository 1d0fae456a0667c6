// The caching pool of page-locked host memory.
#pragma once

#include <cstddef>
#include <gpubuf/detail/checks.hpp>
#include <gpubuf/detail/host_range.hpp>
#include <gpubuf/detail/opaque.hpp>
#include <gpubuf/pool_stats.hpp>
#include <gpubuf/stream.hpp>
#include <memory>

#pragma GCC visibility push(default)

namespace gpubuf {

/// Half of the memory that this process may use.
[[nodiscard]] std::size_t default_pinned_limit() noexcept;

struct PinnedPoolOptions {
  /// Bounds reserved_bytes. At the limit, allocation waits for blocks that the GPU still uses.
  std::size_t max_bytes = default_pinned_limit();
  /// Whether a child of fork can read the live blocks, which fork then has to copy. If not, the
  /// child must not touch them.
  bool inherit_on_fork = true;
  /// By default a freed block is used again only after all that was queued on any device at its
  /// free, so an allocation now and then waits as cudaFreeHost does. With this it waits only for
  /// the library's copies and for what you announce with use_on, which you promise is all.
  bool all_uses_announced = false;
};

namespace detail {

void use_pinned_on(const void* data, std::size_t bytes, const Stream& stream);
void done_pinned_on(const void* data, std::size_t bytes, const Stream& stream);

}  // namespace detail

/// A counted handle, safe to use from any thread. Every device can reach the memory.
class PinnedPool {
public:
  /// Makes a new pool. No CUDA call is made before its first allocation.
  explicit PinnedPool(const PinnedPoolOptions& options);
  PinnedPool() : PinnedPool(PinnedPoolOptions{}) {}
  explicit PinnedPool(detail::NoOptions) : PinnedPool() {}

  [[nodiscard]] static PinnedPool default_pool() noexcept { return PinnedPool(Default{}); }

  /// A handle is never empty, so a move copies.
  PinnedPool(const PinnedPool&) noexcept = default;
  PinnedPool& operator=(const PinnedPool&) noexcept = default;
  ~PinnedPool() = default;

  /// Aligned to at least 256 bytes. Zero bytes is a null pointer. Keep a handle until it is freed.
  [[nodiscard]] void* allocate(std::size_t bytes, std::size_t alignment = 1) const;
  /// Never waits: the block is used again only once the work that may touch it is done.
  void deallocate(void* data) const noexcept;

  [[nodiscard]] PoolStats stats() const;
  void reset_peaks() const;

  /// Gives unused regions back until at most `keep_bytes` are reserved, and also those that the
  /// pool has set aside to be unpinned. If there may be one to give back, this waits for the
  /// device.
  void trim(std::size_t keep_bytes = 0) const;

  friend bool operator==(const PinnedPool&, const PinnedPool&) = default;

private:
  friend class detail::PinnedPoolState;
  struct Default {};
  explicit PinnedPool(Default) noexcept {}

  [[nodiscard]] detail::PinnedPoolState& state() const;

  std::shared_ptr<detail::PinnedPoolState> state_;  // null for the default pool
};

/// Announces your own copy or kernel on memory from a PinnedPool. Only a pool with
/// `all_uses_announced` needs it, and a capture, whose graph then keeps the memory. The block is
/// not reused before all that is queued on `stream` by the time of its free, or of done_on, has
/// run. A raw stream must live until then. Throws std::invalid_argument for any other memory.
template <detail::ContiguousRange R>
void use_on(const R& range, const Stream& stream) {
  detail::use_pinned_on(detail::range_data(range), detail::range_bytes(range), stream);
}

template <detail::ContiguousRange R>
void done_on(const R& range, const Stream& stream) {
  detail::done_pinned_on(detail::range_data(range), detail::range_bytes(range), stream);
}

}  // namespace gpubuf

#pragma GCC visibility pop

// Idle regions that no pool has any more, and that wait to be unpinned.
#pragma once

#include <cstddef>
#include <map>
#include <optional>

#include "base/mutex.hpp"
#include "order/deferred.hpp"
#include "pinned/region.hpp"

namespace gpubuf::detail {

class RegionSet;

/// Unpinning waits for the whole device and holds up other threads, so it is left to a trim, a
/// drain or a shortage, unless they pile up. Until then any pool can have
/// them. One for the process. Thread-safe.
class SpareRegions {
public:
  static SpareRegions& instance();

  /// Makes no CUDA call. If this throws, the region is still the caller's. `from` is null for a
  /// pool that is ending, which must also disown what it added before. A region that may be in use,
  /// by work that nobody announced, goes to no other pool.
  void add(const PinnedRegion& region, const RegionSet* from, bool may_be_in_use);
  void disown(const RegionSet* from) noexcept;
  [[nodiscard]] std::optional<PinnedRegion> take(std::size_t bytes);

  /// Unpins them now if they are piling up.
  void bound();
  /// False if there was none.
  bool unpin_all() noexcept;
  /// Until at most `keep_bytes` of them are left.
  void unpin_those_of(const RegionSet* from, std::size_t keep_bytes) noexcept;

private:
  struct Spare {
    PinnedRegion region;
    const RegionSet* from;
    bool may_be_in_use;

    void unpin() const noexcept;
  };

  void run_job() noexcept;

  Mutex<LockRank::table> mutex_;
  std::multimap<std::size_t, Spare> by_size_;
  std::size_t bytes_ = 0;
  CacheJob job_;
};

}  // namespace gpubuf::detail

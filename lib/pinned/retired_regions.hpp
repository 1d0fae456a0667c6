// Idle regions that no pool has any more, and that wait to be unpinned.
#pragma once

#include <cstddef>
#include <map>
#include <optional>

#include "base/mutex.hpp"
#include "pinned/region.hpp"

namespace gpubuf::detail {

/// Unpinning waits for the whole device, so it is done in a lull. Until then any pool can have
/// them. One for the process. Thread-safe.
class RetiredRegions {
public:
  static RetiredRegions& instance();

  /// Makes no CUDA call. If this throws, the region is still the caller's.
  void add(const PinnedRegion& region);
  [[nodiscard]] std::optional<PinnedRegion> take(std::size_t bytes);

  /// Unpins them now if they are piling up, as they do on a GPU that never has a lull.
  void bound();
  /// False if there was none.
  bool unpin_all() noexcept;

private:
  Mutex<LockRank::retired_regions> mutex_;
  std::multimap<std::size_t, PinnedRegion> by_size_;
  std::size_t bytes_ = 0;
  bool has_job_ = false;
};

}  // namespace gpubuf::detail

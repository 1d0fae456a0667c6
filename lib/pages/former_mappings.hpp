// Addresses that moved pages have left, and that work which is still queued may use.
#pragma once

#include "base/mutex.hpp"
#include "heap/bundle.hpp"
#include "order/wait_list.hpp"

namespace gpubuf::detail {

class PageMapper;

/// They cost no memory until one of their pages is given back, so they are unmapped no sooner than
/// that or the next move, by its caller. A library thread could meet the program's cudaDeviceReset.
/// Thread-safe. Members need a CallScope.
class FormerMappings {
public:
  explicit FormerMappings(PageMapper& mapper) noexcept : mapper_(mapper) {}
  /// The GPU must be done with them all.
  ~FormerMappings();

  /// `range` is unused once `fence`, which is an event, is reached.
  void add(const heap::Range& range, const FencePtr& fence);
  void unmap_unused() noexcept;

private:
  using List = WaitList<heap::Range>;

  void unmap(const List::Node& node) noexcept;

  PageMapper& mapper_;
  Mutex<LockRank::former_mappings> mutex_;  // held while they are unmapped
  List waiting_;
};

}  // namespace gpubuf::detail

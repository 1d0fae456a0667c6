// Items that wait for fences, at a cost that does not grow with their number.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "base/bytes.hpp"
#include "base/mutex.hpp"
#include "order/fence.hpp"

namespace gpubuf::detail {

inline constexpr std::size_t every_stream = SIZE_MAX;

/// A stream passes its events in order, so only the earliest of each stream is asked about, and the
/// streams take turns. Not thread-safe. Only make_node allocates.
template <class Item>
class WaitList {
public:
  struct Entry {
    Item item;
    std::vector<FencePtr> fences;  // it waits for the last, and then for the one before
  };
  using Key = std::pair<std::uint64_t, Stamp>;
  using Entries = std::multimap<Key, Entry>;
  using Node = typename Entries::node_type;

  static Node make_node() {
    Entries one;
    return one.extract(one.emplace(Key(), Entry()));
  }

  /// Drops the last fences for as long as they are reached. True if none is left.
  [[nodiscard]] static bool is_ready(Entry& entry) noexcept {
    while (!entry.fences.empty() && entry.fences.back()->reached()) entry.fences.pop_back();
    return entry.fences.empty();
  }

  void add(Node node) noexcept {
    GPUBUF_ASSERT(!node.mapped().fences.empty());
    const Fence& fence = *node.mapped().fences.back();
    const StreamPoint& point = fence.point();
    // A fence of no known stream is a stream of its own.
    node.key() = {point.life != 0 ? point.life : ~detail::to_address(&fence), point.tick};
    entries_.insert(std::move(node));
  }

  /// Hands `take` the items that are ready, until it has met `busy_streams` that are not done.
  template <std::invocable<Node> Take>
  void poll(std::size_t busy_streams, Take take) {
    const std::uint64_t start = next_stream_;
    for (bool wrapped = false; busy_streams != 0;) {
      const auto first = entries_.lower_bound({next_stream_, no_work});
      if (first == entries_.end() || (wrapped && first->first.first >= start)) {
        if (std::exchange(wrapped, true)) return;
        next_stream_ = 0;
      } else if (first->second.fences.back()->reached()) {
        Node node = entries_.extract(first);
        node.mapped().fences.pop_back();
        is_ready(node.mapped()) ? void(take(std::move(node))) : add(std::move(node));
      } else {
        next_stream_ = first->first.first + 1;
        --busy_streams;
      }
    }
  }

  [[nodiscard]] bool empty() const noexcept { return entries_.empty(); }
  [[nodiscard]] const Entries& entries() const noexcept { return entries_; }

private:
  Entries entries_;
  std::uint64_t next_stream_ = 0;
};

/// A WaitList with a lock, for things that their users collect, and no thread watches: one could
/// meet the program's cudaDeviceReset. Not for a CUDA callback.
template <class Item>
class PendingList {
public:
  using List = WaitList<Item>;

  /// There is at least one fence, and each is an event.
  void add(const Item& item, std::vector<FencePtr> fences) {
    typename List::Node node = List::make_node();
    node.mapped() = {item, std::move(fences)};
    const std::lock_guard lock(mutex_);
    list_.add(std::move(node));
  }

  /// Hands `take` those that are ready, until it has met `busy_streams` that are not done.
  template <std::invocable<const Item&> Take>
  void collect(std::size_t busy_streams, Take take) noexcept {
    const std::lock_guard lock(mutex_);
    list_.poll(busy_streams, [&](typename List::Node node) { take(node.mapped().item); });
  }

  template <std::invocable<const typename List::Entry&> Visit>
  void for_each(Visit visit) {
    const std::lock_guard lock(mutex_);
    for (const auto& [key, entry] : list_.entries()) visit(entry);
  }
  /// For when no other thread can be here. It takes no lock.
  [[nodiscard]] const typename List::Entries& entries() const noexcept { return list_.entries(); }

private:
  Mutex<LockRank::pending> mutex_;
  List list_;
};

}  // namespace gpubuf::detail

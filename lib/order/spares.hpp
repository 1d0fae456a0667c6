// The one cache: memory that is slow to give back to the driver.
#pragma once

#include <algorithm>
#include <map>
#include <optional>

#include "order/deferred.hpp"
#include "order/quarantine.hpp"

namespace gpubuf::detail {

/// Freeing pinned or managed memory waits for the device and holds up other threads. So it is left
/// to a trim, a drain or a shortage, unless it piles up, and until then it can be used again. An
/// item's `release()` frees it, outside the lock, and returns its size. Thread-safe, and never
/// destroyed.
template <class Item>
class Spares {
public:
  /// Makes no CUDA call. If this throws, the item is still the caller's.
  void add(std::size_t size, const Item& item) {
    const std::lock_guard lock(mutex_);
    by_size_.emplace(size, item);
    bytes_ += size;
  }

  /// Sees to it that `job` runs, once for all who ask: at a drain or a shortage, or now if
  /// `is_due`.
  void release_later(bool is_due, void (*job)()) noexcept {
    const Queued wanted = is_due ? Queued::waking : Queued::quiet;
    const auto run = [this, job] {
      std::unique_lock lock(mutex_);
      queued_ = Queued::none;
      lock.unlock();
      job();
    };
    const std::lock_guard lock(mutex_);
    // Within a job it is queued again, so that whoever drains that one also waits for this.
    if (queued_ >= wanted && DeferredQueue::running_serial() == 0) return;
    if (retry_or_report([&] { defer_cache_job(is_due, run); })) queued_ = std::max(queued_, wanted);
  }

  /// The smallest that is wanted, from `least` to `most` bytes.
  template <std::predicate<Item&> Wanted>
  [[nodiscard]] std::optional<Item> take(std::size_t least, std::size_t most, Wanted is_wanted) {
    const std::lock_guard lock(mutex_);
    for (auto at = by_size_.lower_bound(least); at != by_size_.end() && at->first <= most; ++at) {
      if (!is_wanted(at->second)) continue;
      bytes_ -= at->first;
      return by_size_.extract(at).mapped();
    }
    return std::nullopt;
  }

  /// One at a time, so that those still to go count towards the bound, and can be taken. False if
  /// there was none to release.
  bool release(std::size_t keep_bytes = 0) noexcept {
    const std::size_t wanted = excess(bytes(), keep_bytes);
    for (std::size_t done = 0; done < wanted;) {
      const std::optional<Item> item = take(0, SIZE_MAX, [](Item&) { return true; });
      if (!item) break;
      done += item->release();
    }
    return wanted != 0;
  }

  /// The smallest first.
  template <std::invocable<Item&> Visit>
  void for_each(Visit visit) {
    const std::lock_guard lock(mutex_);
    for (auto& [size, item] : by_size_) visit(item);
  }
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_.load(); }

private:
  enum class Queued { none, quiet, waking };

  Mutex<LockRank::table> mutex_;
  std::multimap<std::size_t, Item> by_size_;
  std::atomic<std::size_t> bytes_{0};
  Queued queued_ = Queued::none;
};

}  // namespace gpubuf::detail

// Freed memory whose uses are unknown. It waits until one barrier frees a whole batch.
#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <functional>
#include <mutex>

#include "base/bytes.hpp"
#include "base/mutex.hpp"
#include "cuda/context.hpp"
#include "heap/free_lists.hpp"

namespace gpubuf::detail {

/// It links the blocks through their `next_free`, so they must be in no free list. Thread-safe.
class Quarantine {
public:
  /// The most that waits, unless one block is larger. With 64 MiB, a loop beside a neighbour's
  /// kernels of 20 ms took three times as long.
  static constexpr std::size_t most_bytes = 256 * mib;

  /// An empty one stands for true.
  using Wanted = std::function<bool()>;

  /// Never waits, and is safe in a CUDA callback.
  void add(heap::Block& block) noexcept {
    bytes_ += block.size;
    ++blocks_;
    block.next_free = first_.load(std::memory_order_relaxed);
    while (!first_.compare_exchange_weak(block.next_free, &block)) {
    }
  }

  /// A block counts until it has been released.
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_.load(); }

  /// Whether to clear it even for a request that fits: blocks that go round it would scatter.
  [[nodiscard]] bool is_full() const noexcept { return bytes() >= most_bytes; }
  /// Whether to clear it, rather than get new memory for a block of this size.
  [[nodiscard]] bool is_due(std::size_t size) const noexcept {
    const std::size_t waiting = bytes();
    return waiting != 0 && (waiting + size > most_bytes ||
                            (blocks_.load() >= batch_blocks && waiting >= batch_bytes));
  }

  /// Waits for every device, and hands `release` each block that was here before. If it throws,
  /// they all wait on. `is_wanted` is asked once no other thread is clearing: after that one's
  /// batch, the few blocks that have come since may not be worth another barrier.
  template <std::invocable<heap::Block&> Release>
  void clear(Release release, const Wanted& is_wanted) {
    const std::lock_guard lock(mutex_);
    heap::Block* const batch = !is_wanted || is_wanted() ? first_.exchange(nullptr) : nullptr;
    if (batch == nullptr) return;
    const auto undo =
        on_throw([&] { hand_over(batch, [this](heap::Block& block) { add(block); }); });
    barrier_on_all_devices();
    hand_over(batch, release);
  }

private:
  // A batch that is worth a barrier, which takes 0.1 ms on an idle device and leaves a busy one
  // idle for a moment. So a program with small needs keeps little waiting.
  static constexpr std::size_t batch_blocks = 32;
  static constexpr std::size_t batch_bytes = 4 * mib;

  template <std::invocable<heap::Block&> Take>
  void hand_over(heap::Block* batch, Take take) noexcept {
    std::size_t bytes = 0;
    std::size_t blocks = 0;
    for (; batch != nullptr; ++blocks) {
      bytes += batch->size;
      take(*std::exchange(batch, batch->next_free));
    }
    bytes_ -= bytes;
    blocks_ -= blocks;
  }

  std::atomic<heap::Block*> first_{nullptr};
  std::atomic<std::size_t> bytes_{0};
  std::atomic<std::size_t> blocks_{0};
  Mutex<LockRank::quarantine> mutex_;  // a second thread waits for the batch of the first
};

}  // namespace gpubuf::detail

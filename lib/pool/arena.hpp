// One stream's share of a device pool.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/spin_lock.hpp"
#include "heap/heap.hpp"
#include "lifetime/pool_block.hpp"
#include "order/stream_state.hpp"

namespace gpubuf::detail {

class DevicePoolState;

/// All of its free space is ready in its stream's order, so the stream can take it with no CUDA
/// call. A pool's central arena has no stream: its free space is idle, and ready for any.
class alignas(128) Arena {
public:
  explicit Arena(DevicePoolState& owner) : pool(owner), heap(pool_blocks()) {}

  DevicePoolState& pool;

  SpinLock lock;  // guards all below; taken after the pool's mutex, and never held across CUDA
  std::atomic<std::size_t> live_bytes{0};    // read without the lock
  std::atomic<std::size_t> sample_above{0};  // live bytes beyond which the pool's peak is looked at
  std::size_t peak_live_bytes = 0;
  std::size_t records = 0;     // that point here, those of empty buffers too
  std::uint64_t freed_at = 0;  // the life's stamp at the last free
  std::uint64_t allocations = 0;
  std::uint64_t frees = 0;
  std::shared_ptr<StreamLife> life;  // changes under the pool's mutex too
  heap::Heap heap;

  std::uintptr_t growth_end = 0;  // guarded by the pool's mutex
  Arena* next = nullptr;          // fixed once the arena is in the pool's list
};

/// Arenas by StreamState::index. Reading takes no lock; writing needs the pool's mutex.
class ArenaTable {
public:
  ArenaTable() = default;
  ArenaTable(const ArenaTable&) = delete;
  ArenaTable& operator=(const ArenaTable&) = delete;
  ~ArenaTable() {
    for (auto& segment : segments_) delete[] segment.load();
  }

  [[nodiscard]] Arena* find(std::size_t index) const noexcept {
    const Place place(index);
    const Slot* const segment = segments_[place.segment].load(std::memory_order_acquire);
    return segment != nullptr ? segment[place.offset].load(std::memory_order_acquire) : nullptr;
  }

  void insert(std::size_t index, Arena& arena) {
    const Place place(index);
    auto& segment = segments_[place.segment];
    if (segment.load() == nullptr) segment.store(new Slot[first_size << place.segment]());
    segment.load()[place.offset].store(&arena);
  }

private:
  using Slot = std::atomic<Arena*>;
  static constexpr std::size_t first_size = 64;  // each segment is twice the one before

  struct Place {
    explicit Place(std::size_t index) noexcept
        : segment(static_cast<std::size_t>(63 - std::countl_zero(index / first_size + 1))),
          offset(index + first_size - (first_size << segment)) {}
    std::size_t segment;
    std::size_t offset;
  };

  std::array<std::atomic<Slot*>, 32> segments_{};
};

}  // namespace gpubuf::detail

// The arenas of one device pool.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <concepts>
#include <cstddef>

#include "base/spin.hpp"
#include "space/arena.hpp"

namespace gpubuf::detail {

/// Has an arena for each stream handle and one with no stream, and knows which have free space, so
/// that looking for some costs nothing for those that have none. Arenas last as long as it.
/// Thread-safe.
class ArenaSet {
public:
  ArenaSet(DevicePoolState* pool, bool watches_frees);
  ~ArenaSet();

  /// By StreamState::index. Takes no lock.
  [[nodiscard]] Arena* find(std::size_t stream) const noexcept {
    if (stream < first_size) [[likely]] {
      return first_segment_[stream].load(std::memory_order_acquire);
    }
    const Place place(stream);
    const Slot* const segment = segments_[place.segment].load(std::memory_order_acquire);
    return segment != nullptr ? segment[place.offset].load(std::memory_order_acquire) : nullptr;
  }
  [[nodiscard]] Arena& find_or_add(std::size_t stream);
  [[nodiscard]] Arena& streamless() const noexcept { return *streamless_; }

  template <std::invocable<Arena&> Visit>
  void for_each(Visit visit) const {
    for (Member* member = newest_.load(); member != nullptr; member = member->older) visit(*member);
  }

  /// Calls `look` at one instant, with every arena stopped.
  template <std::invocable Look>
  void while_stopped(Look look) {
    const std::lock_guard lock(lock_);
    const OnExit resume([&] { for_each([](Arena& arena) { arena.resume(); }); });
    for_each([](Arena& arena) { arena.stop(); });
    look();
  }

  /// Call when an arena has gained free space.
  void list(Arena& arena) noexcept;
  /// Visits each listed arena once, the longest listed first, until `visit` returns false.
  template <std::predicate<Arena&> Visit>
  void visit_listed(Visit visit) {
    for (std::size_t left = listed_count_.load(); left != 0; --left) {
      Member* const member = pop_listed();
      if (member == nullptr) return;
      const OnExit back_to_the_end([&] {
        if (!member->mark_unlisted()) push_listed(*member);
      });
      if (!visit(*member)) return;
    }
  }

  /// Not at one instant, if other threads are at work.
  [[nodiscard]] std::size_t live_bytes() const noexcept;
  /// Call when an arena's live bytes have grown.
  void note_allocation(Arena& arena) noexcept {
    if (arena.passed_level()) [[unlikely]] {
      sample_peak(arena);
    }
  }
  [[nodiscard]] Peak& peak() noexcept { return peak_; }
  void reset_peak() noexcept;

private:
  struct Member : Arena {
    using Arena::Arena;
    Member* older = nullptr;
    Member* next_listed = nullptr;
    std::atomic<std::size_t> high{0};  // of its own live bytes
  };

  using Slot = std::atomic<Member*>;
  static constexpr std::size_t first_size = 64;  // each segment is twice the one before

  struct Place {
    explicit Place(std::size_t index) noexcept
        : segment(static_cast<std::size_t>(63 - std::countl_zero(index / first_size + 1))),
          offset(index + first_size - (first_size << segment)) {}
    std::size_t segment;
    std::size_t offset;
  };

  void sample_peak(Arena& arena) noexcept;
  void push_listed(Member& member) noexcept;
  [[nodiscard]] Member* pop_listed() noexcept;

  DevicePoolState* const pool_;
  const bool watches_frees_;
  Member* const streamless_;
  std::array<Slot, first_size> first_segment_{};
  std::array<std::atomic<Slot*>, 32> segments_{first_segment_.data()};
  std::atomic<Member*> newest_;
  std::atomic<std::size_t> count_{1};

  alignas(128) Peak peak_;
  std::atomic<std::size_t> samples_{0};
  SpinLock<LockRank::index> lock_;  // guards the list, and adding an arena
  Member* first_listed_ = nullptr;
  Member* last_listed_ = nullptr;
  std::atomic<std::size_t> listed_count_{0};
};

}  // namespace gpubuf::detail

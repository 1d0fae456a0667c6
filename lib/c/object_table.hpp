// The objects of one kind that C holds handles to.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <concepts>
#include <cstdint>
#include <mutex>
#include <optional>

#include "base/spin.hpp"
#include "cuda/errors.hpp"

namespace gpubuf::detail {

/// A handle is no address, but a tag for its kind, a slot's generation and that slot's index. So
/// any value can be checked without following it.
struct HandleBits {
  static constexpr int index_bits = 28;
  static constexpr int tag_shift = 56;
  static constexpr std::uint64_t one_generation = std::uint64_t{1} << index_bits;
  static constexpr std::uint64_t generations = (std::uint64_t{1} << tag_shift) - one_generation;

  static std::uint64_t tag(std::uint64_t handle) noexcept { return handle >> tag_shift; }
  static std::size_t index(std::uint64_t handle) noexcept { return handle % one_generation; }
  static std::uint64_t successor(std::uint64_t handle) noexcept {
    return (handle & ~generations) | ((handle + one_generation) & generations);
  }
};

/// Thread-safe, and finding takes no lock. Slots are recycled and never freed.
template <class Object, std::uint64_t tag>
class ObjectTable {
public:
  /// Takes the slot first, so that nothing can fail once `make` has had its effect.
  template <std::invocable Make>
  std::uint64_t add(Make make) {
    Slot& slot = take_slot();
    OnExit undo([&] { give_back(slot); });
    slot.object.emplace(make());
    undo.cancel();
    slot.last = HandleBits::successor(slot.last);
    slot.live.store(slot.last, std::memory_order_release);
    return slot.last;
  }

  /// Null unless the handle is live.
  [[nodiscard]] Object* find(std::uint64_t handle) noexcept {
    Slot* const slot = slot_of(handle);
    const bool is_live = slot != nullptr && slot->live.load(std::memory_order_acquire) == handle;
    return is_live ? &*slot->object : nullptr;
  }

  /// False unless the handle was live.
  [[nodiscard]] bool remove(std::uint64_t handle) noexcept {
    Slot* const slot = slot_of(handle);
    if (slot == nullptr || !slot->live.compare_exchange_strong(handle, 0)) return false;
    slot->object.reset();
    if (!forked()) give_back(*slot);
    return true;
  }

private:
  struct Slot {
    std::atomic<std::uint64_t> live{0};  // its handle, or 0
    std::uint64_t last = 0;              // the handle that it has or had
    Slot* next_spare = nullptr;
    std::optional<Object> object;
  };

  // Segment n has the 2^n slots whose index has its highest bit there, so no slot has index 0.
  static std::size_t segment_of(std::size_t index) noexcept {
    return static_cast<std::size_t>(63 - std::countl_zero(index));
  }

  Slot* slot_of(std::uint64_t handle) const noexcept {
    const std::size_t index = HandleBits::index(handle);
    if (index == 0) return nullptr;
    Slot* const segment = segments_[segment_of(index)].load(std::memory_order_acquire);
    return segment != nullptr ? segment + (index - std::bit_floor(index)) : nullptr;
  }

  Slot& take_slot() {
    refuse_if_forked();
    const std::lock_guard lock(lock_);
    if (spare_ != nullptr) return *std::exchange(spare_, spare_->next_spare);
    const std::size_t index = made_ + 1;
    if (index == HandleBits::one_generation) throw std::bad_alloc();
    if (std::has_single_bit(index)) segments_[segment_of(index)].store(new Slot[index]);
    made_ = index;
    Slot& slot = *slot_of(index);
    slot.last = tag << HandleBits::tag_shift | index;
    return slot;
  }

  void give_back(Slot& slot) noexcept {
    const std::lock_guard lock(lock_);
    slot.next_spare = std::exchange(spare_, &slot);
  }

  std::array<std::atomic<Slot*>, HandleBits::index_bits> segments_{};
  SpinLock<LockRank::innermost_spin> lock_;  // guards the rest, and adding a segment
  Slot* spare_ = nullptr;
  std::size_t made_ = 0;
};

}  // namespace gpubuf::detail

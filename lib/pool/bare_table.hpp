// The blocks that are known by their address.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "base/bytes.hpp"
#include "lifetime/record.hpp"

namespace gpubuf::detail {

/// Open addressing, so that a warm call neither divides nor asks the host's heap. Not thread-safe.
class BareTable {
public:
  /// Its top bits are free to choose among several tables.
  [[nodiscard]] static std::uint64_t hash(const void* data) noexcept {
    return to_address(data) * 0x9e3779b97f4a7c15;
  }

  /// False if the address has a block already.
  [[nodiscard]] bool insert(const void* data, PoolBlock& block) {
    if (2 * count_ >= slots_.size()) {
      for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
        if (slot.data != nullptr) slots_[place_of(slot.data)] = slot;
      }
    }
    Slot& slot = slots_[place_of(data)];
    if (slot.data != nullptr) return false;
    slot = {data, &block};
    return ++count_, true;
  }

  /// Null if there is none.
  [[nodiscard]] PoolBlock* find(const void* data) const noexcept {
    return slots_[place_of(data)].block;
  }

  /// The address must have a block. Those that had to pass its slot move up.
  void erase(const void* data) noexcept {
    std::size_t gap = place_of(data);
    for (std::size_t next = wrap(gap + 1); slots_[next].data != nullptr; next = wrap(next + 1)) {
      if (wrap(next - home_of(slots_[next].data)) >= wrap(next - gap))
        slots_[std::exchange(gap, next)] = Slot(slots_[next]);
    }
    slots_[gap] = {};
    --count_;
  }

private:
  struct Slot {
    const void* data = nullptr;
    PoolBlock* block = nullptr;
  };

  [[nodiscard]] std::size_t wrap(std::size_t place) const noexcept {
    return place & (slots_.size() - 1);
  }
  [[nodiscard]] std::size_t home_of(const void* data) const noexcept {
    return wrap(hash(data) >> 32);
  }
  /// Its slot, or the empty one that it would get.
  [[nodiscard]] std::size_t place_of(const void* data) const noexcept {
    std::size_t place = home_of(data);
    while (slots_[place].data != nullptr && slots_[place].data != data) place = wrap(place + 1);
    return place;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(8);
  std::size_t count_ = 0;
};

}  // namespace gpubuf::detail

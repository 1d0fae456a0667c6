// The device addresses that a pool maps its pages into.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "base/mutex.hpp"
#include "base/scopes.hpp"
#include "heap/heap.hpp"
#include "lifetime/record.hpp"

namespace gpubuf::detail {

/// 0 if the process has no addresses left.
[[nodiscard]] std::uintptr_t reserve_addresses(std::size_t bytes, std::size_t unit);
/// Ends a reservation in which nothing is mapped.
void free_addresses(std::uintptr_t address, std::size_t bytes) noexcept;

/// A reservation that is one user's alone. Nothing may be mapped in it when it ends.
class AddressClaim : Immovable {
public:
  /// Null if the process has no addresses left.
  static std::shared_ptr<const AddressClaim> make(std::size_t bytes, std::size_t unit);

  /// For a user that cannot tell how many it will need. It falls with the square of what claims
  /// have left, from more than any device holds.
  [[nodiscard]] static std::size_t fair_share() noexcept;

  ~AddressClaim();

  [[nodiscard]] const heap::Range& range() const noexcept { return range_; }

private:
  heap::Range range_;
};

/// Reserves addresses in proportion to those in use, with enough to spare for each stream's memory
/// to grow in place. A range's region is the reservation that it lies in. Thread-safe.
class AddressSpace {
public:
  /// All sizes are multiples of `unit`. Only a larger request passes `largest_reservation`.
  AddressSpace(std::size_t unit, std::size_t largest_reservation)
      : unit_(unit),
        largest_reservation_(round_up(largest_reservation, unit)),
        unused_(pool_blocks()) {}
  ~AddressSpace() {
    for (const auto& [address, bytes] : reservations_) free_addresses(address, bytes);
  }

  /// Whether take() would put `bytes` right at `end`, in the region of what lies below.
  [[nodiscard]] bool can_extend(std::uintptr_t end, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    return extension(end, bytes) != nullptr;
  }
  /// Nothing if the process has no addresses left.
  [[nodiscard]] std::optional<heap::Range> take(std::uintptr_t end, std::size_t bytes);
  /// Nothing may be mapped there.
  void give_back(const heap::Range& range) noexcept;

private:
  heap::Block* extension(std::uintptr_t end, std::size_t bytes) {
    return reservations_.contains(end) ? nullptr : unused_.free_block_over(end, bytes);
  }
  [[nodiscard]] bool reserve(std::size_t wanted, std::size_t needed);

  const std::size_t unit_;
  const std::size_t largest_reservation_;

  Mutex<LockRank::driver> mutex_;
  std::map<std::uintptr_t, std::size_t> reservations_;
  std::size_t reserved_ = 0;
  heap::Heap unused_;
};

}  // namespace gpubuf::detail

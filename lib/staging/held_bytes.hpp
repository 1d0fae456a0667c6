// The account of staging memory that is held for copies which wait for their stream.
#pragma once

#include <cstddef>
#include <utility>

#include "order/fence.hpp"

namespace gpubuf::detail {

/// Such a wait can last as long as the program likes. So together they may have only a part of the
/// staging memory, the *allowance*, and the rest is always there for copies that can run.
class HeldBytes {
public:
  HeldBytes() noexcept = default;
  /// Empty unless `spare` more would still be left of the allowance.
  HeldBytes(std::size_t bytes, std::size_t spare) noexcept;
  HeldBytes(HeldBytes&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  HeldBytes& operator=(HeldBytes&&) = delete;
  ~HeldBytes();

  explicit operator bool() const noexcept { return bytes_ != 0; }

  /// Leaves this empty, and its bytes counted until a later call here finds `fence` reached. No
  /// thread watches the fence meanwhile, since the program may reset the device at any moment.
  void release_after(FencePtr fence);

  [[nodiscard]] static std::size_t allowance() noexcept;
  [[nodiscard]] static std::size_t left() noexcept;

private:
  std::size_t bytes_ = 0;
};

}  // namespace gpubuf::detail

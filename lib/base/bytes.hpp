// Arithmetic on sizes and addresses.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace gpubuf::detail {

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;
inline constexpr std::size_t small_page_bytes = 4 * kib;
inline constexpr std::size_t huge_page_bytes = 2 * mib;

constexpr std::size_t divide_up(std::size_t value, std::size_t unit) noexcept {
  return (value + unit - 1) / unit;
}

constexpr std::size_t round_up(std::size_t value, std::size_t unit) noexcept {
  return divide_up(value, unit) * unit;
}

constexpr std::size_t round_down(std::size_t value, std::size_t unit) noexcept {
  return value - value % unit;
}

/// `a - b`, or 0 if that would be negative.
constexpr std::size_t excess(std::size_t a, std::size_t b) noexcept { return a > b ? a - b : 0; }

/// The most that a figure has been. Thread-safe.
class Peak {
public:
  explicit Peak(std::size_t value = 0) noexcept : peak_(value) {}

  [[nodiscard]] std::size_t get() const noexcept { return peak_.load(); }
  void raise(std::size_t value) noexcept {
    for (std::size_t peak = get(); peak < value && !peak_.compare_exchange_weak(peak, value);) {
    }
  }
  void reset(std::size_t value) noexcept { peak_.store(value); }

private:
  std::atomic<std::size_t> peak_;
};

inline void* to_pointer(std::uintptr_t address) noexcept {
  return reinterpret_cast<void*>(address);
}

inline std::uintptr_t to_address(const void* pointer) noexcept {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

}  // namespace gpubuf::detail

#include "staging/held_bytes.hpp"

#include <atomic>

#include "base/bytes.hpp"
#include "staging/staging_memory.hpp"

namespace gpubuf::detail {
namespace {

constinit std::atomic<std::size_t> held{0};

}  // namespace

HeldBytes::HeldBytes(std::size_t bytes, std::size_t spare) noexcept {
  std::size_t before = held.load();
  do {
    if (before + bytes + spare > allowance()) return;
  } while (!held.compare_exchange_weak(before, before + bytes));
  bytes_ = bytes;
}

HeldBytes::~HeldBytes() { held -= bytes_; }

// By default, what is left over is a whole download ring.
std::size_t HeldBytes::allowance() noexcept { return staging_limit() / 4 * 3; }

std::size_t HeldBytes::left() noexcept { return excess(allowance(), held.load()); }

}  // namespace gpubuf::detail

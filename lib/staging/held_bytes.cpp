#include "staging/held_bytes.hpp"

#include <atomic>
#include <mutex>

#include "base/bytes.hpp"
#include "base/mutex.hpp"
#include "base/process.hpp"
#include "order/wait_list.hpp"
#include "staging/staging_memory.hpp"

namespace gpubuf::detail {
namespace {

constinit std::atomic<std::size_t> held{0};

// Bounds what a call costs while the allowance lasts.
constexpr std::size_t few_streams = 4;

/// The part of `held` that only waits for fences.
struct EndingHolds : PendingList<std::size_t> {};

void collect_ended(std::size_t busy_streams) noexcept {
  immortal<EndingHolds>().collect(busy_streams, [](std::size_t bytes) { held -= bytes; });
}

}  // namespace

HeldBytes::HeldBytes(std::size_t bytes, std::size_t spare) noexcept {
  for (const std::size_t streams : {few_streams, every_stream}) {
    collect_ended(streams);
    for (std::size_t before = held.load(); before + bytes + spare <= allowance();) {
      if (!held.compare_exchange_weak(before, before + bytes)) continue;
      bytes_ = bytes;
      return;
    }
  }
}

HeldBytes::~HeldBytes() { held -= bytes_; }

void HeldBytes::release_after(FencePtr fence) {
  immortal<EndingHolds>().add(bytes_, {std::move(fence)});
  bytes_ = 0;
}

// By default, what is left over is a whole download ring.
std::size_t HeldBytes::allowance() noexcept { return staging_limit() / 4 * 3; }

std::size_t HeldBytes::left() noexcept {
  collect_ended(few_streams);
  return excess(allowance(), held.load());
}

}  // namespace gpubuf::detail

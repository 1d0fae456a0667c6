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

/// The part of `held` that only waits for fences.
class EndingHolds {
public:
  using List = WaitList<std::size_t>;
  // Bounds what a call costs while the allowance lasts.
  static constexpr std::size_t few_streams = 4;

  void add(std::size_t bytes, FencePtr fence) {
    List::Node node = List::make_node();
    node.mapped() = {bytes, {std::move(fence)}};
    const std::lock_guard lock(mutex_);
    list_.add(std::move(node));
  }

  void collect(std::size_t busy_streams) noexcept {
    const std::lock_guard lock(mutex_);
    list_.poll(busy_streams, [](List::Node node) { held -= node.mapped().item; });
  }

private:
  Mutex<LockRank::ending_holds> mutex_;
  List list_;
};

}  // namespace

HeldBytes::HeldBytes(std::size_t bytes, std::size_t spare) noexcept {
  for (const std::size_t streams : {EndingHolds::few_streams, EndingHolds::List::every_stream}) {
    immortal<EndingHolds>().collect(streams);
    for (std::size_t before = held.load(); before + bytes + spare <= allowance();) {
      if (!held.compare_exchange_weak(before, before + bytes)) continue;
      bytes_ = bytes;
      return;
    }
  }
}

HeldBytes::~HeldBytes() { held -= bytes_; }

void HeldBytes::release_after(FencePtr fence) {
  immortal<EndingHolds>().add(bytes_, std::move(fence));
  bytes_ = 0;
}

// By default, what is left over is a whole download ring.
std::size_t HeldBytes::allowance() noexcept { return staging_limit() / 4 * 3; }

std::size_t HeldBytes::left() noexcept {
  immortal<EndingHolds>().collect(EndingHolds::few_streams);
  return excess(allowance(), held.load());
}

}  // namespace gpubuf::detail

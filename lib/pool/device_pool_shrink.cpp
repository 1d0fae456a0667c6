// Giving memory back to the driver. Unmapping does not wait, so only the central arena's pages go.
#include <algorithm>
#include <chrono>
#include <thread>

#include "cuda/errors.hpp"
#include "pool/device_pool_state.hpp"

namespace gpubuf::detail {
namespace {

// An event on a stream with nothing to do can still take a moment to be seen as complete.
constexpr int trim_polls = 8;
constexpr std::chrono::microseconds trim_pause{100};

}  // namespace

void DevicePoolState::release_idle(std::size_t keep_bytes) {
  const std::lock_guard shrinking(shrink_mutex_);
  // From the top down, so that what stays can grow in place again.
  for (std::uintptr_t below = UINTPTR_MAX; reserved_bytes_.load() > keep_bytes;) {
    std::unique_lock lock(mutex_);
    const auto after = pages_.lower_bound(below);
    if (after == pages_.begin()) return;
    const Page page = std::prev(after)->second;
    below = page.address;
    {
      const std::lock_guard central_lock(central_.lock);
      heap::Block* const block = central_.heap.free_block_over(page.address, page.size);
      if (block == nullptr) continue;
      central_.heap.remove(*block, page.address, page.size);
    }
    pages_.erase(page.address);
    lock.unlock();  // freeing a slab waits for the device
    retry_or_report([&] { source_->release(page); });
    reserved_bytes_ -= page.size;
  }
}

void DevicePoolState::trim(std::size_t keep_bytes) {
  refuse_if_forked();
  if (reserved_bytes_.load() <= keep_bytes) return;
  std::optional<CallScope> scope;
  if (context_.alive()) scope.emplace(context_);
  for (int poll = 0; poll < trim_polls; ++poll) {
    if (poll != 0) std::this_thread::sleep_for(trim_pause);
    const std::lock_guard lock(mutex_);
    if (poll == 0) pack_all();
    collect(FenceMethod::any);
    if (parcels_.empty()) break;
  }
  release_idle(keep_bytes);
}

void DevicePoolState::shed(Arena& arena, FenceMethod method) noexcept {
  const std::size_t live = live_bytes();
  const std::size_t idle = reserved_bytes_.load() - std::min(live, reserved_bytes_.load());
  // Part of a page cannot go back.
  if (idle <= options_.max_idle_bytes + (live == 0 ? 0 : source_->step(0))) return;
  retry_or_report([&] {
    std::unique_lock lock(mutex_);
    pack(arena, 0);
    collect(method, arena.life.get());
    Prerequisites passed = pending();
    lock.unlock();
    defer(
        std::move(passed),
        [this, keep = handle()] {
          if (!context_.alive()) return;
          const CallScope scope(context_);
          {
            const std::lock_guard job_lock(mutex_);
            collect(FenceMethod::unobtrusive);
          }
          release_idle(live_bytes() + options_.max_idle_bytes);
        },
        release_lane());
  });
}

// Nothing points to the pool any more, but the GPU may still be working in its free space.
void DevicePoolState::dismantle() {
  Prerequisites idle;
  {
    const std::lock_guard lock(mutex_);
    pack_all();
    collect(FenceMethod::any);
    idle = pending();
    // No event can be had from a stream that is in a capture.
    if (std::ranges::any_of(parcels_, [](const Parcel& parcel) { return !parcel.fence; })) {
      idle.late.push_back({&context_, {}});
    }
  }
  defer(
      std::move(idle),
      [this] {
        std::optional<CallScope> scope;
        if (context_.alive()) scope.emplace(context_);
        delist();
        delete this;
      },
      release_lane());
}

}  // namespace gpubuf::detail

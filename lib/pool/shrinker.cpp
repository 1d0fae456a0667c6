#include "pool/shrinker.hpp"

#include <chrono>
#include <optional>
#include <thread>

namespace gpubuf::detail {
namespace {

constexpr std::chrono::microseconds pause_between_looks{100};

std::uint64_t key_of(const LifePtr& life) noexcept { return life ? life->serial() : 0; }

}  // namespace

void Shrinker::release_idle(std::size_t keep_bytes) {
  IdleLoan pages{space_.idle};
  space_.idle.take_pages(excess(space_.pages.reserved(), keep_bytes), SIZE_MAX, pages.space);
  space_.pages.release(std::move(pages.space));
}

Transit::Pending Shrinker::trim(std::size_t keep_bytes, int looks) {
  if (space_.pages.reserved() <= keep_bytes) return {};
  std::optional<CallScope> scope;
  if (context_.alive()) scope.emplace(context_);
  supply_.gather_all();
  Transit::Pending pending;
  while (true) {
    pending = space_.transit.advance_all(FenceMethod::any, Transit::every_stream);
    if (pending.bytes == 0 || --looks == 0) break;
    std::this_thread::sleep_for(pause_between_looks);
  }
  const std::lock_guard lock(release_mutex_);
  release_idle(keep_bytes);
  return pending;
}

Supply::Attempt Shrinker::take_all_that_is_idle(const Demand& demand) {
  const std::lock_guard lock(release_mutex_);
  const Supply::Attempt attempt = supply_.take_all_that_is_idle(demand);
  const std::size_t reserved = space_.pages.reserved();
  const std::size_t room = demand.request.room();
  const std::size_t keep =
      attempt.shortage == Shortage::limit ? excess(space_.pages.max_bytes(), room) : 0;
  const bool could_help =
      attempt.shortage != Shortage::limit || excess(reserved, space_.idle.bytes()) <= keep;
  if (attempt.block != nullptr || space_.pages.source().can_move() || !could_help) return attempt;
  release_idle(keep);
  return space_.pages.reserved() < reserved ? supply_.take_all_that_is_idle(demand) : attempt;
}

Supply::Attempt Shrinker::take_all_that_is_idle(Extension& extension) {
  const std::lock_guard lock(release_mutex_);
  return supply_.take_all_that_is_idle(extension);
}

bool Shrinker::has_too_much_idle() const noexcept {
  const std::size_t live = bytes_in_use();
  // Part of a page cannot go back.
  return is_bounded() && excess(space_.pages.reserved(), live) >
                             max_idle_bytes_ + (live == 0 ? 0 : space_.pages.source().step(0));
}

void Shrinker::shed(const LifePtr& life, FenceMethod method, const DevicePool& pool) {
  Prerequisites next;
  if (FencePtr fence = space_.transit.advance(life, method))
    next.fences.push_back(std::move(fence));
  const std::lock_guard lock(shedding_mutex_);
  if (!shedding_.insert(key_of(life)).second) return;
  try {
    defer(
        std::move(next), [this, life, pool] { finish_shedding(life, pool); }, lane());
  } catch (...) {
    shedding_.erase(key_of(life));
    throw;
  }
}

void Shrinker::finish_shedding(const LifePtr& life, const DevicePool& pool) {
  {
    const std::lock_guard lock(shedding_mutex_);
    shedding_.erase(key_of(life));
  }
  if (!context_.alive()) return;
  const CallScope scope(context_);
  const bool more_is_coming = space_.transit.advance(life, FenceMethod::unobtrusive) != nullptr;
  {
    const std::lock_guard lock(release_mutex_);
    release_idle(bytes_in_use() + max_idle_bytes_);
  }
  // The next job is no part of this one, or drain() would never see the end of a busy stream's.
  const DeferredQueue::FreshStart fresh;
  if (more_is_coming && has_too_much_idle()) shed(life, FenceMethod::unobtrusive, pool);
}

}  // namespace gpubuf::detail

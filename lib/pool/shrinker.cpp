#include "pool/shrinker.hpp"

namespace gpubuf::detail {
namespace {

// An event on a stream with nothing to do can still take a moment to be seen as complete.
constexpr int trim_looks = 8;
constexpr std::chrono::microseconds pause_between_looks{100};

}  // namespace

PoolSpace::Pending Shrinker::trim(std::size_t keep_bytes, Barrier barrier) {
  if (space_.pages.reserved() <= keep_bytes) return {};
  const LivingScope scope(context_);
  if (barrier != Barrier::never) space_.lift_anchor(context_);
  PoolSpace::Pending pending = space_.collect_all();
  for (int look = 1; look < trim_looks && pending.coming != 0 && barrier != Barrier::never;
       ++look) {
    std::this_thread::sleep_for(pause_between_looks);
    pending = space_.collect_all();
  }
  supply_.release_idle(keep_bytes);
  const bool may_help = pending.stranded != 0 && space_.pages.reserved() > keep_bytes &&
                        space_.free_bytes() >= space_.pages.unit();
  if (barrier == Barrier::never || !may_help || !context_.alive()) return pending;
  space_.pass_barrier(context_);
  pending = space_.collect_all();
  supply_.release_idle(keep_bytes);
  return pending;
}

bool Shrinker::has_too_much_idle() const noexcept {
  const std::size_t live = bytes_in_use();
  // Part of a page cannot go back.
  return is_bounded() && excess(space_.pages.reserved(), live) >
                             max_idle_bytes_ + (live == 0 ? 0 : space_.pages.step(0));
}

void Shrinker::shed(Arena& arena, const LifePtr& life, const DevicePool& pool) {
  shed_after(life ? life->mark_after(life->completed()).fence : nullptr, arena, life, pool);
}

void Shrinker::shed_unmarked(Arena& arena, const LifePtr& life, const DevicePool& pool) {
  defer({{}, {&context_}}, [this, &arena, life, pool, tick = life->tick().tick] {
    life->complete(tick);
    shed(arena, life, pool);
  });
}

void Shrinker::shed_after(const FencePtr& fence, Arena& arena, const LifePtr& life,
                          const DevicePool& pool) {
  Prerequisites next;
  if (fence) next.fences.push_back(fence);
  if (arena.is_shedding.exchange(true)) return;
  const auto undo = on_throw([&] { arena.is_shedding.store(false); });
  defer(
      std::move(next), [this, &arena, life, pool] { finish_shedding(arena, life, pool); },
      job_kind());
}

void Shrinker::finish_shedding(Arena& arena, const LifePtr& life, const DevicePool& pool) {
  arena.is_shedding.store(false);
  if (!context_.alive()) return;
  const CallScope scope(context_);
  space_.collect_all();
  supply_.release_idle(bytes_in_use() + max_idle_bytes_);
  // The next job is no part of this one, or drain() would never see the end of a busy stream's.
  DeferredQueue::detach_running_job();
  for (const LifePtr& each : {life, arena.life()}) {
    if (!each || !has_too_much_idle()) continue;
    FencePtr fence = each->mark_after(each->completed()).fence;
    if (!fence) fence = space_.set_aside.awaited_by(*each);
    if (fence) shed_after(fence, arena, each, pool);
  }
}

}  // namespace gpubuf::detail

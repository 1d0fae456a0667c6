#include "space/pool_space.hpp"

#include "order/stream_table.hpp"

namespace gpubuf::detail {
namespace {

// The legacy stream can be given a mark without being touched, and PyTorch may load a model on it
// and never use it again.
void mark_if_legacy(StreamLife& life) {
  if (life.handle() != cudaStreamLegacy || !life.has_unmarked_frees() || !life.context().alive())
    return;
  unless_faulted([&] {
    const ContextScope scope(life.context().handle());
    life.mark(life.context().legacy_follower());
  });
}

}  // namespace

std::size_t PoolSpace::collect(std::size_t most, const StreamLife* except) {
  set_aside.collect_all(most);
  std::size_t cleared = 0;
  for (const LifePtr& life : range.lives(most)) {
    if (life.get() == except) continue;
    mark_if_legacy(*life);
    life->context().alive() ? life->poll() : life->complete(life->tick().tick);
    cleared += range.sweep(*life);
  }
  return cleared;
}

void PoolSpace::gather_resting() {
  std::size_t left = tuning::streams_per_miss;
  arenas.visit_listed([&](Arena& arena) {
    arena.spill(range, Arena::Spill::resting);
    return --left != 0;
  });
}

PoolSpace::Pending PoolSpace::collect_all() {
  arenas.visit_listed([&](Arena& arena) { return arena.spill(range, Arena::Spill::all), true; });
  collect(SIZE_MAX);
  // A block that leaves the first for the second meanwhile counts twice, and never not at all.
  const std::size_t aside = set_aside.bytes();
  const SharedRange::Pending holes = range.pending();
  return {aside + holes.marked, holes.unmarked + quarantine.bytes()};
}

void PoolSpace::pass_barrier(Context& context) {
  std::vector<std::pair<LifePtr, Stamp>> ticks;
  for (const LifePtr& life : range.lives(SIZE_MAX)) ticks.emplace_back(life, life->tick().tick);
  unless_faulted([&] { context.barrier(); });
  for (const auto& [life, tick] : ticks) {
    life->complete(tick);
    range.sweep(*life);
  }
  clear_quarantine();
}

void PoolSpace::clear_quarantine(const Quarantine::Wanted& is_wanted) {
  const auto make_idle = [this](heap::Block& block) {
    static_cast<void>(range.put(static_cast<PoolBlock&>(block), nullptr, no_work));
  };
  quarantine.clear(make_idle, is_wanted);
}

void PoolSpace::clear_quarantine_if(Context& context, const Quarantine::Wanted& is_wanted) {
  if (!is_wanted()) return;
  if (!has_anchor()) context.lift_anchor(anchor_.exchange(context.drop_anchor()));
  clear_quarantine(is_wanted);
}

Prerequisites PoolSpace::close(Context& context) {
  Prerequisites all;
  collect_all();
  const auto await = [&](const StreamLife& life, Stamp stamp) {
    if (life.has_completed(stamp)) return;
    FencePtr fence = life.mark_after(stamp).fence;
    fence ? all.fences.push_back(std::move(fence)) : void(all.barriers = {&context});
  };
  for (const LifePtr& life : range.lives(SIZE_MAX)) await(*life, range.last_free_of(*life));
  set_aside.for_each([&](const StreamLife& life, Stamp stamp, const std::vector<FencePtr>& uses) {
    await(life, stamp);
    all.fences.insert(all.fences.end(), uses.begin(), uses.end());
  });
  if (quarantine.bytes() != 0 || has_anchor()) all.barriers = {&context};
  return all;
}

std::size_t PoolSpace::free_bytes() const noexcept {
  std::size_t bytes = range.free_bytes() + set_aside.bytes() + quarantine.bytes();
  arenas.for_each([&](const Arena& arena) { bytes += arena.counts().free_bytes; });
  return bytes;
}

void PoolSpace::validate() const noexcept {
  arenas.for_each([&](const Arena& arena) { arena.validate(pages); });
  range.validate();
}

void PoolSpace::validate_at_rest() const noexcept {
  validate();
  std::size_t bytes = range.size() + holdings.bytes();
  arenas.for_each([&](const Arena& arena) { bytes += arena.counts().size; });
  GPUBUF_VERIFY(bytes == pages.reserved() && bytes <= pages.max_bytes());
}

}  // namespace gpubuf::detail

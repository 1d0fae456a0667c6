#include "pool/transit.hpp"

#include <algorithm>

#include "observe/snapshot_builder.hpp"

namespace gpubuf::detail {
namespace {

// Upload, kernel and download each work on one round's blocks. With a fourth the host only gets
// further ahead of the GPU.
constexpr std::size_t rounds_in_flight = 3;
// Less than a page is not worth making a stream wait for.
constexpr std::size_t least_aside_to_wait = 2 * mib;
// Bounds the events that one stream's dropped blocks keep.
constexpr std::size_t most_aside = 256;
// Blocks end about in the order of their drops, so a few unfinished ones speak for the rest.
constexpr std::size_t aside_misses = 4;

}  // namespace

Transit::LaneUse::LaneUse(Transit& transit, const LifePtr& life)
    : owner(transit),
      entry(transit.lanes_.try_emplace(life ? life->serial() : 0).first),
      lane(entry->second) {
  if (!lane.life) lane.life = life;
}

Transit::LaneUse::~LaneUse() {
  if (!lane.life) owner.idle_.add(std::move(lane.loose.ranges));
  if (lane.empty()) owner.lanes_.erase(entry);
}

LifePtr Transit::take_in_all(Arena& arena) {
  LifePtr life = arena.life();
  take_in(life, [&](FreeSpace& into) { arena.extract_all(life.get(), SIZE_MAX, into); });
  return life;
}

void Transit::take_in_block(PoolBlock& block, const ActiveStream& home,
                            const std::vector<FencePtr>& uses) {
  Arena& arena = *block.arena;
  const LifePtr& life = home.state().life();
  const std::lock_guard lock(mutex_);
  const LaneUse use(*this, life);
  Lane& lane = use.lane;
  if (uses.empty()) {
    arena.extract_block(block, lane.loose.ranges);
    lane.loose.freed_at = life->note_free();
    return;
  }
  poll_aside(lane, 1);
  if (lane.aside.size() >= most_aside && home.is_live()) wait_for_round(lane, home);
  std::list<Aside> added;
  Aside& aside = added.emplace_back(Aside{{}, uses, arena.counts().allocations});
  arena.extract_block(block, aside.space.ranges);
  aside.space.freed_at = life->note_free();
  lane.aside_bytes += aside.space.ranges.bytes();
  lane.aside.splice(lane.aside.end(), added);
}

std::list<Transit::Aside>::iterator Transit::release(Lane& lane,
                                                     std::list<Aside>::iterator aside) noexcept {
  lane.aside_bytes -= aside->space.ranges.bytes();
  lane.loose.merge(std::move(aside->space));
  return lane.aside.erase(aside);
}

void Transit::poll_aside(Lane& lane, std::size_t misses) noexcept {
  for (auto aside = lane.aside.begin(); aside != lane.aside.end() && misses != 0;) {
    while (!aside->uses.empty() && aside->uses.back()->reached()) aside->uses.pop_back();
    misses -= !aside->uses.empty();
    aside = aside->uses.empty() ? release(lane, aside) : std::next(aside);
  }
}

// Only its oldest block, if a round is so large that it alone passes the bound on events.
void Transit::wait_for_round(Lane& lane, const ActiveStream& stream) {
  const std::uint64_t round = lane.aside.front().round;
  const bool is_one_block = lane.aside.size() >= most_aside;
  do {
    Aside& oldest = lane.aside.front();
    for (const FencePtr& use : oldest.uses) stream.wait(use);
    oldest.space.freed_at = lane.life->note_free();
    release(lane, lane.aside.begin());
  } while (!is_one_block && !lane.aside.empty() && lane.aside.front().round == round);
}

bool Transit::give_back(Arena& arena, const LifePtr& life, const Request& wanted) {
  const std::lock_guard lock(mutex_);
  if (!life || !lanes_.contains(life->serial())) return false;
  const LaneUse use(*this, life);
  Lane& lane = use.lane;
  poll_aside(lane, aside_misses);
  for (; !lane.fenced.empty(); lane.fenced.pop_front())
    lane.loose.merge(std::move(lane.fenced.front().space));
  const bool any = !lane.loose.ranges.empty();
  arena.add(std::move(lane.loose), wanted);
  return any;
}

bool Transit::hand_over(const StreamPoint& point, Arena& arena, const LifePtr& life,
                        const Request& wanted) {
  const std::lock_guard lock(mutex_);
  const auto found = lanes_.find(point.life);
  if (found == lanes_.end()) return false;
  const LaneUse use(*this, found->second.life);
  Lane& lane = use.lane;
  poll_aside(lane, aside_misses);
  FreeSpace ordered;
  if (lane.loose.freed_at < point.tick) ordered.merge(std::move(lane.loose));
  for (; !lane.fenced.empty() && lane.fenced.front().space.freed_at < point.tick;
       lane.fenced.pop_front()) {
    ordered.merge(std::move(lane.fenced.front().space));
  }
  if (ordered.ranges.empty()) return false;
  ordered.freed_at = life->note_free();
  arena.add(std::move(ordered), wanted);
  return true;
}

bool Transit::wait_for_oldest(const ActiveStream& stream, Patience patience) {
  const LifePtr& life = stream.state().life();
  const std::lock_guard lock(mutex_);
  const auto found = lanes_.find(life->serial());
  if (!stream.is_live() || found == lanes_.end() || found->second.aside.empty()) return false;
  Lane& lane = found->second;
  if (patience == Patience::bounded) {
    std::size_t rounds = 0;
    std::uint64_t round = UINT64_MAX;
    for (const Aside& aside : lane.aside)
      rounds += std::exchange(round, aside.round) != aside.round;
    if (rounds < rounds_in_flight || lane.aside_bytes < least_aside_to_wait) return false;
  }
  wait_for_round(lane, stream);
  return true;
}

bool Transit::wait_for_fit(Arena& arena, const ActiveStream& stream, const Request& wanted) {
  if (stream.is_capturing()) return false;  // a graph may be launched on any stream
  const LifePtr& life = stream.state().life();
  const auto fits = [&](const FreeSpace& space) {
    return space.ranges.bytes() >= wanted.room() && space.ranges.largest() >= wanted.room();
  };
  const auto give = [&](FreeSpace& space) {
    space.freed_at = life->note_free();
    arena.add(std::move(space), wanted);
    return true;
  };
  const std::lock_guard lock(mutex_);
  for (const bool own : {true, false}) {
    for (auto& [serial, lane] : lanes_) {
      if ((lane.life == life) != own) continue;
      const auto parcel = std::ranges::find_if(lane.fenced, [&](const Parcel& each) {
        return (own || (stream.is_live() && each.fence->kind() == Fence::Kind::event &&
                        !each.fence->needs_hurrying())) &&
               fits(each.space);
      });
      if (parcel == lane.fenced.end() && !(own && fits(lane.loose))) continue;
      const LaneUse use(*this, lane.life);
      if (parcel == lane.fenced.end()) return give(lane.loose);
      if (!own) stream.wait(parcel->fence);
      give(parcel->space);
      lane.fenced.erase(parcel);
      return true;
    }
  }
  return false;
}

// A fence that is taken late covers more than it must, but never less.
FencePtr Transit::advance(Lane& lane, FenceMethod method, std::size_t misses) {
  StreamLife& life = *lane.life;
  poll_aside(lane, misses);
  if (!lane.loose.ranges.empty()) {
    std::list<Parcel> added(1);
    FreesFence frees{true, nullptr};
    if (!life.has_completed(lane.loose.freed_at)) frees = life.state().fence_frees(life, method);
    if (frees.pending) {
      added.front().space.merge(std::move(lane.loose));
      added.front().fence = std::move(frees.pending);
      lane.fenced.splice(lane.fenced.end(), added);
    } else if (frees.is_reachable) {
      idle_.add(std::move(lane.loose.ranges));
    }
    if (lane.loose.ranges.empty()) lane.loose.freed_at = no_work;
  }
  for (; !lane.fenced.empty(); lane.fenced.pop_front()) {
    Parcel& oldest = lane.fenced.front();
    if (!life.has_completed(oldest.space.freed_at) && !oldest.fence->reached()) return oldest.fence;
    idle_.add(std::move(oldest.space.ranges));
  }
  return lane.aside.empty() ? nullptr : lane.aside.front().uses.back();
}

FencePtr Transit::advance(const LifePtr& life, FenceMethod method) {
  const std::lock_guard lock(mutex_);
  if (!life || !lanes_.contains(life->serial())) return nullptr;
  const LaneUse use(*this, life);
  return advance(use.lane, method, aside_misses);
}

Transit::Pending Transit::advance_all(FenceMethod method, std::size_t busy_streams) {
  const std::lock_guard lock(mutex_);
  const std::size_t misses = busy_streams == every_stream ? most_aside : aside_misses;
  Pending pending;
  for (std::size_t left = lanes_.size(); left != 0 && busy_streams != 0; --left) {
    auto next = lanes_.lower_bound(next_lane_);
    if (next == lanes_.end()) next = lanes_.begin();
    next_lane_ = next->first + 1;
    const LaneUse use(*this, next->second.life);
    const FencePtr fence = advance(use.lane, method, misses);
    busy_streams -= !use.lane.empty();
    if (!fence) continue;
    pending.needs_hurrying |= fence->needs_hurrying();
    pending.bytes += use.lane.aside_bytes;
    for (const Parcel& parcel : use.lane.fenced) pending.bytes += parcel.space.ranges.bytes();
  }
  return pending;
}

Prerequisites Transit::close(Context& context) {
  const std::lock_guard lock(mutex_);
  Prerequisites all;
  bool is_unreachable = false;
  for (auto& [serial, lane] : lanes_) {
    Stamp freed_at = lane.loose.freed_at;
    for (const Aside& aside : lane.aside) {
      all.fences.insert(all.fences.end(), aside.uses.begin(), aside.uses.end());
      freed_at = std::max(freed_at, aside.space.freed_at);
    }
    for (const Parcel& parcel : lane.fenced) all.fences.push_back(parcel.fence);
    if (lane.life->has_completed(freed_at)) continue;
    const FreesFence frees = lane.life->state().fence_frees(*lane.life, FenceMethod::any);
    if (frees.pending) all.fences.push_back(frees.pending);
    is_unreachable |= !frees.is_reachable;
  }
  if (is_unreachable) all.late.push_back({&context, {}});
  return all;
}

template <std::invocable<const FreeSpace&> Visit>
void Transit::for_each_space(Visit visit) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [serial, lane] : lanes_) {
    visit(lane.loose);
    for (const Parcel& parcel : lane.fenced) visit(parcel.space);
    for (const Aside& aside : lane.aside) visit(aside.space);
  }
}

std::size_t Transit::bytes() const noexcept {
  std::size_t total = 0;
  for_each_space([&](const FreeSpace& space) { total += space.ranges.bytes(); });
  return total;
}

std::size_t Transit::largest() const noexcept {
  std::size_t size = 0;
  for_each_space([&](const FreeSpace& space) { size = std::max(size, space.ranges.largest()); });
  return size;
}

void Transit::report_idle(SnapshotBuilder& snapshot) const {
  const std::lock_guard lock(mutex_);
  for (const auto& entry : lanes_) {
    const Lane& lane = entry.second;
    const auto report_if_idle = [&](const FreeSpace& space) {
      if (!lane.life->has_completed(space.freed_at)) return;
      space.ranges.for_each([&](const heap::Range& range) {
        snapshot.add_free(range.address, range.size, Snapshot::State::idle);
      });
    };
    report_if_idle(lane.loose);
    for (const Parcel& parcel : lane.fenced) report_if_idle(parcel.space);
    for (const Aside& aside : lane.aside) {
      if (std::ranges::all_of(aside.uses, &Fence::known_reached)) report_if_idle(aside.space);
    }
  }
}

void Transit::validate(const PageTable& pages) const noexcept {
  for_each_space([&](const FreeSpace& space) {
    space.ranges.for_each(
        [&](const heap::Range& range) { GPUBUF_VERIFY(pages.covers(range.address, range.size)); });
  });
  const std::lock_guard lock(mutex_);
  for (const auto& [serial, lane] : lanes_) {
    GPUBUF_VERIFY(lane.life && lane.life->serial() == serial && !lane.empty());
    std::size_t aside_bytes = 0;
    for (const Aside& aside : lane.aside) {
      GPUBUF_VERIFY(!aside.uses.empty() && aside.space.freed_at <= lane.life->now());
      aside_bytes += aside.space.ranges.bytes();
    }
    GPUBUF_VERIFY(aside_bytes == lane.aside_bytes);
  }
}

}  // namespace gpubuf::detail

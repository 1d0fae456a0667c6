// Moving free space between arenas: one event for a whole parcel, and no stream waits for it.
#include <algorithm>

#include "base/bytes.hpp"
#include "cuda/errors.hpp"
#include "pool/device_pool_state.hpp"

namespace gpubuf::detail {
namespace {

// A stream in use keeps smaller blocks, or streams that take turns would pass them back and forth.
constexpr std::size_t kept_by_stream = 4 * mib;
// Bounds the cost of a miss, however many streams there are.
constexpr std::size_t arenas_per_visit = 64;

}  // namespace

void DevicePoolState::pack(Arena& arena, std::size_t smallest) {
  const std::lock_guard lock(arena.lock);
  arena.heap.merge_delayed();
  if (&arena == &central_ || arena.heap.free_bytes() == 0) return;
  Parcel& parcel = parcels_.emplace_back(Parcel{arena.life, arena.freed_at, {}, {}});
  std::vector<heap::Range>& ranges = parcel.ranges;
  while (heap::Block* const block = arena.heap.among_largest()) {
    if (block->size < smallest) break;
    if (ranges.size() == ranges.capacity()) ranges.reserve(2 * ranges.size() + 4);
    ranges.push_back(arena.heap.remove(*block));
  }
}

// Streams that have ended give up everything. One in use gives only large blocks, and only when it
// is mostly idle: taking holes from streams in a steady state cuts up their addresses, and on four
// churning streams reserved 2.1x the live bytes.
void DevicePoolState::pack_spare(const Arena& wanting, std::size_t room) {
  for (std::size_t visits = std::min(arena_count_.load(), arenas_per_visit); visits-- != 0;) {
    Arena& arena = next_to_visit_ != nullptr ? *next_to_visit_ : *arenas_.load();
    next_to_visit_ = arena.next;
    if (&arena == &wanting || !arena.life) continue;
    std::unique_lock lock(arena.lock);
    arena.heap.merge_delayed();
    const bool has_ended = arena.records == 0 && !arena.life->state.has_users();
    const std::size_t size = arena.heap.size();
    const bool is_idle = arena.heap.free_bytes() > size - size / 8;
    const std::size_t smallest = std::max(kept_by_stream, is_idle ? size / 64 : size / 2);
    const heap::Block* const largest = arena.heap.among_largest();
    const bool can_spare =
        largest != nullptr && largest->size >= std::max(smallest, room - room / 32);
    lock.unlock();
    if (has_ended || can_spare) pack(arena, has_ended ? 0 : smallest);
  }
}

void DevicePoolState::pack_all() {
  for (Arena* arena = arenas_.load(); arena != nullptr; arena = arena->next) pack(*arena, 0);
}

// A fence that is taken late covers more than it must, but never less.
void DevicePoolState::collect(FenceMethod method, const StreamLife* only) {
  for (auto parcel = parcels_.begin(); parcel != parcels_.end();) {
    StreamLife* const life = parcel->life.get();
    bool idle = parcel->ranges.empty() || life == nullptr || life->has_completed(parcel->freed_at);
    if (!idle && !parcel->fence) {
      const bool unobtrusive = only != nullptr && only != life;
      parcel->fence =
          life->state.fence_frees(*life, unobtrusive ? FenceMethod::unobtrusive : method);
    }
    idle = idle || (parcel->fence && (!*parcel->fence || (*parcel->fence)->reached()));
    if (idle) unpack(*parcel, central_);
    parcel = idle ? parcels_.erase(parcel) : std::next(parcel);
  }
}

// The arena's stream must be ordered after the parcel. Leaves the parcel empty.
void DevicePoolState::unpack(Parcel& parcel, Arena& arena) {
  const std::lock_guard lock(arena.lock);
  if (parcel.life && arena.life && !parcel.ranges.empty()) {
    const bool is_own = parcel.life == arena.life;
    arena.freed_at = is_own ? std::max(arena.freed_at, parcel.freed_at) : arena.life->note_free();
  }
  for (; !parcel.ranges.empty(); parcel.ranges.pop_back()) arena.heap.add(parcel.ranges.back());
}

DevicePoolState::Parcel& DevicePoolState::new_parcel(std::shared_ptr<StreamLife> life) {
  Parcel parcel{std::move(life), 0, {}, {}};
  parcel.ranges.reserve(1);
  return parcels_.emplace_back(std::move(parcel));
}

Prerequisites DevicePoolState::pending() const {
  Prerequisites all;
  for (const Parcel& parcel : parcels_) {
    if (parcel.fence && *parcel.fence) all.fences.push_back(*parcel.fence);
  }
  return all;
}

}  // namespace gpubuf::detail

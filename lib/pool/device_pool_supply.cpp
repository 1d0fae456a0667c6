// Finding memory for an arena that has run out: its own parcels, the central arena, what other
// streams can spare, new pages, and last of all whatever can be had by remapping or waiting.
#include <algorithm>
#include <chrono>
#include <thread>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "pool/device_pool_state.hpp"

namespace gpubuf::detail {
namespace {

// An arena starts with this much, so that a thousand streams do not take a page each.
constexpr std::size_t smallest_share = 128 * kib;
constexpr std::size_t largest_share = 8 * mib;

}  // namespace

Arena& DevicePoolState::arena_for(StreamState& stream) {
  Arena* arena = table_.find(stream.index());
  if (arena == nullptr) {
    auto made = std::make_unique<Arena>(*this);
    made->next = arenas_.load();
    table_.insert(stream.index(), *made);
    arenas_.store(arena = made.release());
    ++arena_count_;
  }
  // Under a reused handle, the free space is still in the order of the stream that had it before.
  while (arena->life != stream.life()) {
    pack(*arena, 0);
    const std::lock_guard lock(arena->lock);
    if (arena->heap.free_bytes() != 0) continue;
    arena->life = stream.life();
    arena->freed_at = 0;
  }
  return *arena;
}

PoolBlock& DevicePoolState::supply(const Request& request, const ActiveStream& stream) {
  const CallScope scope(context_);
  if (stream.status() == CaptureStatus::invalidated) stream.require_usable();
  // A graph may be launched on any stream, so it gets only memory that is idle.
  const bool for_graph = stream.is_capturing() && request.size != 0;
  const std::uint64_t capture = stream.capture_id();
  std::unique_ptr<UseSet> uses = for_graph ? std::make_unique<UseSet>() : nullptr;
  if (for_graph) uses->add_graph(stream.graph_fence());

  std::unique_lock lock(mutex_);
  Arena& arena = for_graph ? central_ : arena_for(stream.state());
  for (Parcel& parcel : parcels_) {
    if (parcel.life == arena.life) unpack(parcel, arena);
  }
  std::erase_if(parcels_, [](const Parcel& parcel) { return parcel.ranges.empty(); });
  PoolBlock* block = take_or_refill(arena, request);
  if (block == nullptr) {
    pack_spare(arena, room_for(request.size, request.alignment));
    collect(FenceMethod::unobtrusive);
    block = take_or_refill(arena, request);
  }
  if (block == nullptr) block = take_after_growing(arena, request);
  if (block == nullptr) block = &supply_under_pressure(lock, arena, request, stream);
  block->capture = capture;
  block->uses.store(uses.release());
  return *block;
}

PoolBlock& DevicePoolState::supply_under_pressure(std::unique_lock<std::mutex>& lock, Arena& arena,
                                                  const Request& request,
                                                  const ActiveStream& stream) {
  const std::size_t room = room_for(request.size, request.alignment);
  const auto unlocked = [&](std::invocable auto step) {
    lock.unlock();
    step();
    lock.lock();
  };
  unlocked(hurry_deferred);
  for (bool reclaimed = false;;) {
    const std::size_t live = live_bytes();
    if (request.bytes > options_.max_bytes - std::min(live, options_.max_bytes)) break;
    pack_all();
    collect(FenceMethod::any);
    if (PoolBlock* const block = take_or_refill(arena, request)) return *block;

    // Idle pages go back wherever they lie, and come again side by side.
    const std::size_t wanted = round_up(room, source_->unit());
    const bool at_limit = wanted > options_.max_bytes - reserved_bytes_.load();
    const std::size_t keep = options_.max_bytes - std::min(wanted, options_.max_bytes);
    unlocked([&] { release_idle(at_limit ? keep : 0); });
    if (PoolBlock* const block = take_after_growing(arena, request)) return *block;
    if (!reclaimed && wanted <= options_.max_bytes - reserved_bytes_.load()) {
      unlocked([&] { reclaim(context_, this); });
      reclaimed = true;
      continue;
    }

    // Only now may one stream be made to wait for another.
    std::size_t coming = 0;
    for (Parcel& parcel : parcels_) {
      const bool is_own = parcel.life == arena.life;
      const bool has_event =
          parcel.fence && *parcel.fence && (*parcel.fence)->kind() == Fence::Kind::event;
      const bool fits = std::ranges::any_of(parcel.ranges, [&](auto& r) { return r.size >= room; });
      if (fits && (is_own || (has_event && stream.is_live()))) {
        if (!is_own) stream.wait(*parcel.fence);
        unpack(parcel, arena);
        if (PoolBlock* const block = take_or_refill(arena, request)) return *block;
      }
      for (const heap::Range& range : parcel.ranges) coming += parcel.fence ? range.size : 0;
    }
    if (coming == 0 || !could_fit(wanted)) break;
    if (std::ranges::any_of(pending().fences, &Fence::needs_hurrying)) unlocked(hurry_deferred);
    unlocked([] { std::this_thread::sleep_for(std::chrono::microseconds(200)); });
  }
  throw_out_of_memory(request);
}

bool DevicePoolState::could_fit(std::size_t bytes) const {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return bytes + live_bytes() <= free + reserved_bytes_.load();
}

PoolBlock* DevicePoolState::take_or_refill(Arena& arena, const Request& request) {
  const std::size_t room = room_for(request.size, request.alignment);
  while (true) {  // another thread on the same stream may get there first
    PoolBlock* const block = take(arena, arena.life.get(), request, heap::Heap::Search::thorough);
    if (block != nullptr || &arena == &central_) return block;

    std::unique_lock arena_lock(arena.lock);
    const std::size_t share = std::clamp(arena.heap.size(), smallest_share, largest_share);
    arena_lock.unlock();
    {
      const std::lock_guard lock(central_.lock);
      heap::Block* const spare = central_.heap.find(room);
      if (spare == nullptr) return nullptr;
      const std::size_t size = std::min(spare->size, std::max(room, share));
      Parcel& idle = new_parcel(nullptr);  // keeps the space if the arena cannot take it
      idle.ranges.push_back(central_.heap.remove(*spare, spare->address, size));
    }
    unpack(parcels_.back(), arena);
    parcels_.pop_back();
  }
}

PoolBlock* DevicePoolState::take_after_growing(Arena& arena, const Request& request) {
  const std::size_t room = room_for(request.size, request.alignment);
  const std::size_t unit = source_->unit();
  while (true) {
    if (PoolBlock* const block = take_or_refill(arena, request)) return block;
    std::unique_lock arena_lock(arena.lock);
    const std::size_t held = arena.heap.size();
    const std::size_t at_end = std::min(arena.heap.free_below(arena.growth_end), room - 1);
    arena_lock.unlock();

    const std::size_t step = source_->step(held);
    const std::size_t allowed = (options_.max_bytes - reserved_bytes_.load()) / unit * unit;
    const std::size_t extension = round_up(room - at_end, unit);
    const bool is_small = held + room < source_->step(0);  // it shares a page with other streams
    const bool extends =
        !is_small && source_->can_extend(arena.growth_end, std::max(extension, step));
    const std::size_t least = extends ? extension : round_up(room, unit);
    if (least > allowed) return nullptr;
    const std::size_t most = std::min(std::max(least, step), allowed);
    Arena& target = is_small ? central_ : arena;
    if (!grow(target, most) && (most == least || !grow(target, least))) return nullptr;
  }
}

bool DevicePoolState::grow(Arena& arena, std::size_t bytes) {
  const std::vector<Page> pages = source_->grow(arena.growth_end, bytes);
  if (pages.empty()) return false;
  try {
    std::map<std::uintptr_t, Page> added;
    for (const Page& page : pages) added.emplace(page.address, page);
    const std::lock_guard lock(arena.lock);
    arena.heap.add({pages.front().address, bytes, pages.front().region});
    pages_.merge(added);
  } catch (...) {
    for (const Page& page : pages) retry_or_report([&] { source_->release(page); });
    throw;
  }
  arena.growth_end = pages.back().end();
  peak_reserved_bytes_ = std::max(peak_reserved_bytes_, reserved_bytes_ += bytes);
  return true;
}

void DevicePoolState::throw_out_of_memory(const Request& request) const {
  std::size_t free = 0;
  std::size_t total = 0;
  consume_error(cudaMemGetInfo(&free, &total));
  std::string limit = options_.max_bytes == unlimited ? "none" : std::to_string(options_.max_bytes);
  if (const std::size_t odd = options_.max_bytes % source_->unit();
      options_.max_bytes != unlimited && odd != 0) {
    limit += formatted(" ({} in whole pages)", options_.max_bytes - odd);
  }
  throw OutOfMemory(
      request.bytes,
      formatted("gpubuf: out of memory in a pool on device {}: requested {} bytes, with {} live, "
                "{} reserved and a limit of {}; the device has {} free of {}",
                context_.device(), request.bytes, live_bytes(), reserved_bytes_.load(), limit, free,
                total));
}

}  // namespace gpubuf::detail

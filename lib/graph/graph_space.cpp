#include "graph/graph_space.hpp"

#include "observe/sanitizer.hpp"
#include "order/capture.hpp"

namespace gpubuf::detail {
namespace {

// A strip takes a whole page at least, which thousands of small graphs should not each pay for.
constexpr std::size_t smallest_block_in_strip = 256 * kib;
constexpr std::size_t smallest_chunk = 8 * kib;
constexpr std::size_t largest_shared_chunk = 512 * kib;
// A process has addresses for 32,000 of the smallest strips and windows. A space that outgrows a
// strip leaves behind at most a sixteenth of what the next can hold.
constexpr std::size_t smallest_strip_capacity = 4096 * mib;
constexpr std::size_t strip_capacity_per_byte = 16;
constexpr std::size_t smallest_branch_capacity = 256 * mib;
// Further streams share them. It bounds what a miss costs, and the pages that are partly used.
constexpr std::size_t most_areas = 64;
// A kept buffer takes whole pages, so each is a small part of what lies below it.
constexpr std::size_t strip_per_page = 32;

}  // namespace

GraphSpace::~GraphSpace() {
  GPUBUF_ASSERT(pages_.empty());
  chunks_.for_each([&](const heap::Range& chunk) {
    pool().space().holdings.remove_graph_range(chunk.address);
    if (pool().is_sanitized()) sanitizer::remove_block(to_pointer(chunk.address));
  });
  pool().take_back(std::move(chunks_));
}

// A window keeps an address's alignment only up to that of a page.
bool GraphSpace::is_for_strip(const DevicePoolState& pool, const Request& request) noexcept {
  return request.size >= smallest_block_in_strip && request.alignment <= huge_page_bytes &&
         pool.backing() == Backing::virtual_memory;
}

bool GraphSpace::is_large(const Request& request) const noexcept {
  return has_strip_ ? is_for_strip(pool(), request) : request.size >= smallest_block_in_strip;
}

std::size_t GraphSpace::own_area(const Request& request, const CapturePlace& place, Visit& visit) {
  std::vector<cudaStream_t>& owners = visit.owners[is_large(request)];
  std::deque<Area>& areas = areas_[is_large(request)];
  const auto index =
      static_cast<std::size_t>(std::ranges::find(owners, place.handle) - owners.begin());
  if (index == most_areas) return place.stream % most_areas;
  if (index == areas.size()) areas.emplace_back();
  if (index == owners.size()) owners.push_back(place.handle);
  return index;
}

std::optional<Spot> GraphSpace::take_free(const Request& request, CapturePlace& place, Visit& visit,
                                          Strip& strip) {
  const std::lock_guard lock(mutex_);
  const bool is_back = std::exchange(last_capture_, place.capture) != place.capture;
  visit.was_interrupted |= std::exchange(visit.has_begun, true) && is_back;
  std::deque<Area>& areas = areas_[is_large(request)];
  const auto take_from = [&](Area& area, bool is_own) {
    place.takes_unused = is_own;
    place.follows_other_captures = is_own && !visit.was_interrupted;
    return area.holes.take(request.size, request.alignment, place, area.last.end());
  };
  std::optional<Spot> spot = take_from(areas[own_area(request, place, visit)], true);
  for (std::size_t i = 0; !spot && i < visit.owners[is_large(request)].size(); ++i)
    spot = take_from(areas[i], false);
  if (spot) strip = std::prev(parts_.upper_bound(spot->address))->second.second;
  return spot;
}

// A stream trades its area for another's that needs less, as after a join.
GraphSpace::Growth GraphSpace::growth_for(const Request& request, const CapturePlace& place,
                                          Visit& visit) {
  const std::lock_guard lock(mutex_);
  std::deque<Area>& areas = areas_[is_large(request)];
  std::vector<cudaStream_t>& owners = visit.owners[is_large(request)];
  CapturePlace owner = place;
  owner.takes_unused = true;
  owner.follows_other_captures = !visit.was_interrupted;
  const auto room_in = [&](std::size_t index, const CapturePlace& taker) {
    return areas[index].holes.room_below(areas[index].last.end(), taker);
  };
  const std::size_t own = own_area(request, place, visit);
  std::size_t best = own;
  for (std::size_t i = 0, most = room_in(own, owner); i < owners.size(); ++i) {
    if (room_in(i, place) > most) most = room_in(best = i, place);
  }
  owners[own] = owners[best];
  owners[best] = place.handle;
  return {areas[best],
          std::max(excess(round_up(request.room(), block_unit), room_in(best, owner)), block_unit)};
}

Spot GraphSpace::take(const Request& request, CapturePlace& place, Visit& visit, Strip& strip) {
  if (returning.load() != 0) hurry_deferred(JobKind::prompt);
  const std::lock_guard growing(growth_mutex_);
  while (true) {
    if (const std::optional<Spot> spot = take_free(request, place, visit, strip)) return *spot;
    const Growth growth = growth_for(request, place, visit);
    const bool is_in_strip = has_strip_ && is_large(request);
    is_in_strip ? lengthen_strip(request, growth) : lengthen_by_chunk(request, growth);
  }
}

void GraphSpace::give_back(std::uintptr_t address, std::size_t size, LastUsePtr use) {
  const std::lock_guard lock(mutex_);
  std::prev(parts_.upper_bound(address))->second.first->holes.add(address, size, std::move(use));
}

bool GraphSpace::can_grow_for(const Request& request, const CapturePlace& place, Visit& visit) {
  const std::lock_guard growing(growth_mutex_);
  auto [area, missing] = growth_for(request, place, visit);
  if (const std::uintptr_t last = area.last.end() - 1; area.strip)
    missing = page_over(area.strip, last + missing).end() - page_over(area.strip, last).end();
  const PoolSpace& space = pool().space();
  return missing <= std::min(space.pages.room(), DeviceMemory::now().free) +
                        round_down(space.range.free_bytes(), space.pages.unit());
}

void GraphSpace::add_to(Area& area, const heap::Range& range, bool adjoins, const Strip& strip) {
  const std::lock_guard lock(mutex_);
  if (!adjoins) {
    area.holes.add_border(range.address);
    parts_[range.address] = {&area, strip};
  }
  area.last = range;
  area.strip = strip;
  area.size += range.size;
  area.holes.add(range.address, range.size, nullptr);
}

void GraphSpace::lengthen_strip(const Request& request, const Growth& growth) {
  const auto& [area, missing] = growth;
  PageTable& pages = pool().space().pages;
  const std::size_t most = pages.mapper().most_bytes();
  if (request.bytes > most) {
    const bool is_limit = request.bytes > pool().space().pages.max_bytes();
    pool().throw_out_of_memory(request.bytes, is_limit ? Shortage::limit : Shortage::device);
  }
  if (area.strip && area.last.end() + missing <= area.strip->range().end())
    return add_to(area, {area.last.end(), missing}, true, area.strip);

  const std::size_t room = round_up(request.room(), block_unit);
  std::unique_lock lock(mutex_);
  const bool is_first = &area == &areas_[1].front();
  lock.unlock();
  const std::size_t wanted = std::max(is_first ? smallest_strip_capacity : smallest_branch_capacity,
                                      strip_capacity_per_byte * (area.size + room));
  const std::size_t capacity = std::max(std::min(wanted, 2 * most), room);
  const Strip strip = AddressClaim::make(round_up(capacity, largest_page_bytes), pages.unit());
  if (!strip) pool().throw_out_of_memory(request.bytes, Shortage::addresses);
  add_to(area, {strip->range().address, room}, false, strip);
}

void GraphSpace::lengthen_by_chunk(const Request& request, const Growth& growth) {
  const heap::Range last = growth.area.last;
  const auto adjoins = [&](const heap::Range& chunk) {
    return chunk.address == last.end() && chunk.region == last.region && !pool().is_sanitized();
  };
  const std::size_t ample =
      is_large(request) ? 0 : std::clamp(growth.area.size, smallest_chunk, largest_shared_chunk);
  await_ending_graphs(std::max(growth.missing, ample));
  heap::Bundle chunk;
  if (growth.missing < request.room()) {
    pool().lend({request.bytes, growth.missing, 1}, ample, chunk);
    if (!adjoins(chunk.last())) pool().take_back(std::move(chunk));
  }
  if (chunk.empty()) pool().lend(request, ample, chunk);  // NOLINT(bugprone-use-after-move)
  const heap::Range added = add_chunk(std::move(chunk));
  add_to(growth.area, added, adjoins(added), nullptr);
}

// A program that captures at every step would run ahead of CUDA's word that the last graphs are
// gone. So before the pool grows for more than a pipeline of them, it waits while graphs are
// ending.
void GraphSpace::await_ending_graphs(std::size_t size) const {
  const PoolSpace& space = pool().space();
  const auto deadline = Capture::last_end() + graph_grace;
  const std::size_t own = chunks_.bytes();
  for (Backoff backoff; Capture::Clock::now() < deadline; backoff.pause()) {
    if (space.range.largest_for(nullptr).size >= size ||
        excess(space.holdings.graph_bytes(), own) < tuning::rounds_in_flight * (own + size))
      return;
  }
}

heap::Range GraphSpace::add_chunk(heap::Bundle&& chunk) {
  const heap::Range range = chunk.last();
  chunks_.merge(std::move(chunk));
  if (pool().is_sanitized()) sanitizer::add_block(to_pointer(range.address), range.size);
  pool().space().holdings.set_graph_range(range.address, range.size);
  return range;
}

std::uintptr_t GraphSpace::take_chunk(std::size_t size) {
  const std::lock_guard growing(growth_mutex_);
  heap::Bundle chunk;
  pool().lend({size, size, 1}, 0, chunk);
  return add_chunk(std::move(chunk)).address;
}

heap::Range GraphSpace::page_over(const Strip& strip, std::uintptr_t address) const noexcept {
  const std::size_t offset = address - strip->range().address;
  const std::size_t size = std::clamp(std::bit_floor(offset / strip_per_page),
                                      pool().space().pages.unit(), largest_page_bytes);
  return {address - offset % size, size};
}

Page& GraphSpace::use_page(const Strip& strip, const heap::Range& page) {
  PoolSpace& space = pool().space();
  const std::lock_guard growing(growth_mutex_);
  std::unique_lock lock(mutex_);
  if (!pages_.contains(page.address)) {
    lock.unlock();
    auto memory = std::make_unique<ClaimedPages>(pool(), strip, page);
    lock.lock();
    pages_.emplace(page.address, SharedPage{std::move(memory)});
  }
  ++pages_.at(page.address).users;
  run_or_report([&] { space.holdings.set_graph_range(page.address, page.size); });
  return space.pages.page_at(page.address);
}

void GraphSpace::leave_page(std::uintptr_t address) noexcept {
  const std::lock_guard lock(mutex_);
  const auto page = pages_.find(address);
  if (--page->second.users != 0) return;
  // The page goes first, so that a waiter at the limit never finds it neither held nor free.
  pages_.erase(page);
  pool().space().holdings.remove_graph_range(address);
}

}  // namespace gpubuf::detail

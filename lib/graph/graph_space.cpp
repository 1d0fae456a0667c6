#include "graph/graph_space.hpp"

#include <algorithm>
#include <bit>
#include <mutex>

#include "observe/sanitizer.hpp"

namespace gpubuf::detail {
namespace {

// A run takes a whole page at least, which thousands of small graphs should not each pay for.
constexpr std::size_t smallest_block_in_run = 256 * kib;
constexpr std::size_t smallest_chunk = 8 * kib;
constexpr std::size_t largest_shared_chunk = 512 * kib;
// A process has addresses for 32,000 of the smallest runs and windows. A space that outgrows a run
// leaves behind at most a sixteenth of what the next can hold.
constexpr std::size_t smallest_run_capacity = 4096 * mib;
constexpr std::size_t run_capacity_per_byte = 16;
// A kept buffer takes whole pages, so each is a small part of what lies below it.
constexpr std::size_t run_per_page = 32;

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
bool GraphSpace::is_for_run(const DevicePoolState& pool, const Request& request) noexcept {
  return request.size >= smallest_block_in_run && request.alignment <= huge_page_bytes &&
         pool.backing() == Backing::virtual_memory;
}

std::optional<Spot> GraphSpace::take_free(const Request& request, CapturePlace& place, Visit& visit,
                                          Run& run) {
  const std::lock_guard lock(mutex_);
  const bool is_back = std::exchange(last_capture_, place.capture) != place.capture;
  visit.was_interrupted |= std::exchange(visit.has_begun, true) && is_back;
  place.follows_other_captures = !visit.was_interrupted;
  if (!is_for_run(pool(), request))
    return chunk_holes_.take(request.size, request.alignment, place, newest_chunk_end_);
  const auto spot = run_holes_.take(request.size, request.alignment, place, run_end_);
  if (spot) run = std::prev(runs_.upper_bound(spot->address))->second;
  return spot;
}

Spot GraphSpace::take(const Request& request, CapturePlace& place, Visit& visit, Run& run) {
  std::optional<Spot> spot = take_free(request, place, visit, run);
  if (spot) return *spot;
  if (returning.load() != 0) hurry_deferred(Lane::prompt);
  const std::lock_guard growing(growth_mutex_);
  while (!(spot = take_free(request, place, visit, run))) {
    if (is_for_run(pool(), request)) {
      lengthen_run(request, place);
      continue;
    }
    const heap::Range chunk =
        add_chunk(request, std::clamp(chunks_.bytes(), smallest_chunk, largest_shared_chunk));
    const std::lock_guard lock(mutex_);
    newest_chunk_end_ = chunk.end();
    chunk_holes_.add_border(chunk.address);
    chunk_holes_.add(chunk.address, chunk.size, nullptr);
  }
  return *spot;
}

void GraphSpace::give_back(const Run& run, std::uintptr_t address, std::size_t size, LastUse use) {
  auto shared = std::make_shared<const LastUse>(std::move(use));
  const std::lock_guard lock(mutex_);
  (run ? run_holes_ : chunk_holes_).add(address, size, std::move(shared));
}

void GraphSpace::lengthen_run(const Request& request, const CapturePlace& place) {
  PageSource& source = pool().space().pages.source();
  const std::size_t most = source.mapper()->most_bytes();
  if (request.bytes > most) {
    const bool is_limit = request.bytes > pool().space().pages.max_bytes();
    pool().throw_out_of_memory(request.bytes, is_limit ? Shortage::limit : Shortage::device);
  }
  const std::size_t room = round_up(request.room(), block_unit);
  const std::lock_guard lock(mutex_);
  std::size_t missing = std::max(excess(room, run_holes_.room_below(run_end_, place)), block_unit);
  if (!last_run_ || run_end_ + missing > last_run_->range().end()) {
    const std::size_t size = last_run_ ? run_end_ - last_run_->range().address : 0;
    const std::size_t wanted =
        std::max(smallest_run_capacity, run_capacity_per_byte * (size + room));
    const std::size_t capacity = std::max(std::min(wanted, 2 * most), room);
    const Run run = AddressClaim::make(round_up(capacity, largest_page_bytes), source.unit());
    if (!run) pool().throw_out_of_memory(request.bytes, Shortage::addresses);
    run_holes_.add_border(run->range().address);
    runs_.emplace(run->range().address, run);
    last_run_ = run;
    run_end_ = run->range().address;
    missing = room;
  }
  run_holes_.add(run_end_, missing, nullptr);
  run_end_ += missing;
}

heap::Range GraphSpace::add_chunk(const Request& request, std::size_t ample) {
  heap::Bundle chunk;
  pool().lend(request, ample, chunk);
  const heap::Range range = chunk.last();
  chunks_.merge(std::move(chunk));
  if (pool().is_sanitized()) sanitizer::add_block(to_pointer(range.address), range.size);
  pool().space().holdings.set_graph_range(range.address, range.size);
  return range;
}

std::uintptr_t GraphSpace::take_chunk(std::size_t size) {
  const std::lock_guard growing(growth_mutex_);
  return add_chunk({size, size, 1}, 0).address;
}

heap::Range GraphSpace::page_over(const Run& run, std::uintptr_t address) const noexcept {
  const std::size_t offset = address - run->range().address;
  const std::size_t size = std::clamp(std::bit_floor(offset / run_per_page),
                                      pool().space().pages.source().unit(), largest_page_bytes);
  return {address - offset % size, size};
}

Page& GraphSpace::use_page(const Run& run, const heap::Range& page) {
  PoolSpace& space = pool().space();
  const std::lock_guard growing(growth_mutex_);
  std::unique_lock lock(mutex_);
  if (!pages_.contains(page.address)) {
    lock.unlock();
    auto memory = std::make_unique<PageRun>(pool(), run, page);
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

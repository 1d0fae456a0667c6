#include "pool/graph_space.hpp"

#include <algorithm>

#include "observe/sanitizer.hpp"
#include "order/graph_fence.hpp"
#include "pool/capture_memory.hpp"

namespace gpubuf::detail {
namespace {

// A run takes a whole page at least, which thousands of small graphs should not each pay for.
constexpr std::size_t smallest_block_in_run = 256 * kib;
constexpr std::size_t smallest_chunk = 8 * kib;
constexpr std::size_t largest_shared_chunk = 512 * kib;
// A process has addresses for 32,000 of the smallest runs. A space that outgrows one leaves behind
// at most a sixteenth of what the next can hold.
constexpr std::size_t smallest_run_capacity = 4096 * mib;
constexpr std::size_t run_capacity_per_byte = 16;

}  // namespace

GraphSpace::~GraphSpace() {
  Holdings& holdings = pool().space().holdings;
  for (const PageRun& run : runs_) holdings.remove_graph_range(run.address());
  chunks_.for_each([&](const heap::Range& chunk) {
    holdings.remove_graph_range(chunk.address);
    if (pool().is_sanitized()) sanitizer::remove_block(to_pointer(chunk.address));
  });
  pool().take_back(std::move(chunks_));
}

bool GraphSpace::is_for_run(const Request& request) const noexcept {
  return request.size >= smallest_block_in_run && pool().backing() == Backing::virtual_memory;
}

std::optional<std::uintptr_t> GraphSpace::take(const Request& request, CapturePlace& place,
                                               Visit& visit) {
  const std::lock_guard lock(mutex_);
  const bool is_back = std::exchange(last_capture_, place.capture) != place.capture;
  visit.was_interrupted |= std::exchange(visit.has_begun, true) && is_back;
  place.follows_other_captures = !visit.was_interrupted;
  return is_for_run(request)
             ? run_holes_.take(request.size, request.alignment, place, run_end_)
             : chunk_holes_.take(request.size, request.alignment, place, newest_chunk_end_);
}

void GraphSpace::give_back(std::uintptr_t address, std::size_t size, LastUse use) {
  auto shared = std::make_shared<const LastUse>(std::move(use));
  const std::lock_guard lock(mutex_);
  (is_for_run({size, size, 1}) ? run_holes_ : chunk_holes_).add(address, size, std::move(shared));
}

PoolBlock& GraphSpace::allocate(const Request& request, const ActiveStream& stream,
                                CapturePlace place, Visit& visit) {
  std::optional<std::uintptr_t> address = take(request, place, visit);
  if (!address && returning_.load() != 0) hurry_deferred();
  if (!address) {
    const std::lock_guard lock(growth_mutex_);
    while (!(address = take(request, place, visit))) {
      is_for_run(request) ? grow_run(request, stream, place) : add_chunk(request, stream);
    }
  }
  Holdings& holdings = pool().space().holdings;
  PoolBlock& block = holdings.add_block(shared_from_this(), stream.handle());
  holdings.place_block(block, *address, request.bytes);
  block.size = request.size;
  block.capture = place.capture;
  return block;
}

void GraphSpace::grow_run(const Request& request, const ActiveStream& stream,
                          const CapturePlace& place) {
  std::unique_lock lock(mutex_);
  std::size_t missing = excess(request.room(), run_holes_.room_below(run_end_, place));
  lock.unlock();
  const PageMapper& mapper = *pool().space().pages.source().mapper();
  const std::size_t size = runs_.empty() ? 0 : runs_.back().size();
  const bool is_outgrown = !runs_.empty() && size + missing > runs_.back().capacity() &&
                           runs_.back().capacity() < mapper.most_bytes();
  if (runs_.empty() || is_outgrown) {
    missing = request.room();
    const std::size_t wanted = std::min(size + missing, mapper.most_bytes());
    runs_.emplace_back(pool(), std::max(smallest_run_capacity, run_capacity_per_byte * wanted));
  }
  PageRun& run = runs_.back();
  Holdings& holdings = pool().space().holdings;
  holdings.set_graph_range(run.address(), run.size());  // so that the next one cannot fail
  const std::uintptr_t before = run.end();
  // The capturing stream has most likely just run the same work, and left that much idle.
  run.grow_to(run.size() + std::max<std::size_t>(missing, 1), 0,
              pool().space().arenas.find(stream.state().index()));
  holdings.set_graph_range(run.address(), run.size());
  lock.lock();
  run_end_ = run.end();
  run_holes_.add(before, run_end_ - before, nullptr);
}

void GraphSpace::add_chunk(const Request& request, const ActiveStream& stream) {
  heap::Bundle chunk;
  pool().lend(request, std::clamp(chunks_.bytes(), smallest_chunk, largest_shared_chunk), stream,
              chunk);
  const heap::Range range = chunk.last();
  chunks_.merge(std::move(chunk));
  if (pool().is_sanitized()) sanitizer::add_block(to_pointer(range.address), range.size);
  pool().space().holdings.set_graph_range(range.address, range.size);
  const std::lock_guard lock(mutex_);
  newest_chunk_end_ = range.end();
  chunk_holes_.add_border(range.address);
  chunk_holes_.add(range.address, range.size, nullptr);
}

void GraphSpace::free(PoolBlock& block, Retirement& retirement, Context::Status status) {
  const std::uintptr_t address = to_address(block.data);
  const std::size_t size = block.size;
  const std::uint64_t capture = block.capture;
  if (status == Context::Status::usable && retirement.has_home()) {
    const CallScope scope(pool().context());
    const ActiveStream home(retirement.home());
    if (const auto nodes = retirement.last_nodes(home)) {
      LastUse use{capture, CaptureMemory::of(home)->order().frontier_of(*nodes)};
      vacate(block);
      pool().space().holdings.remove_block(block);
      return run_or_report([&] { give_back(address, size, std::move(use)); });
    }
  }
  // Its own graph is no obstacle, since that runs apart from all others that may get the space.
  Prerequisites uses = pool().prerequisites_of(retirement);
  std::erase_if(uses.fences, [&](const FencePtr& fence) {
    return fence->kind() == Fence::Kind::graph && GraphFence::of(fence).of_capture() == capture;
  });
  const bool is_soon = !uses.waits_for_graph();
  free_after(block, std::move(uses), 0, [=, this] {
    run_or_report([&] { give_back(address, size, {capture, std::nullopt}); });
    returning_ -= is_soon;
  });
  returning_ += is_soon;
}

}  // namespace gpubuf::detail

// Allocating and freeing pinned blocks.
#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <thread>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "lifetime/retirement.hpp"
#include "observe/hooks.hpp"
#include "pinned/pinned_pool_state.hpp"

namespace gpubuf::detail {
namespace {

BlockEvent event_of(const AllocationRecord& record, const PinnedPoolState* pool) noexcept {
  return {record.data, record.bytes, -1, pool, "pinned", nullptr};
}

bool is_graph(const FencePtr& fence) noexcept {
  return fence->kind() == Fence::Kind::graph && !fence->known_reached();
}

}  // namespace

PoolBlock* PinnedPoolState::live_block_over(std::uintptr_t address, std::size_t bytes) {
  const std::lock_guard lock(lock_);
  const auto after = live_.upper_bound(address);
  if (after == live_.begin()) return nullptr;
  PoolBlock* const block = std::prev(after)->second;
  return address + bytes <= block->end() ? block : nullptr;
}

PoolBlock* PinnedPoolState::take(const Request& request, heap::Heap::Search search) {
  const std::lock_guard lock(lock_);
  if (spare_nodes_.empty()) {
    LiveBlocks one{{0, nullptr}};
    spare_nodes_.push_back(one.extract(one.begin()));
  }
  auto* const block = static_cast<PoolBlock*>(
      heap_.allocate(round_up(request.bytes, heap::granule), request.alignment, search));
  if (block == nullptr) return nullptr;
  block->data = to_pointer(block->address);
  block->bytes = request.bytes;
  block->capture = 0;
  spare_nodes_.back().key() = block->address;
  spare_nodes_.back().mapped() = block;
  live_.insert(std::move(spare_nodes_.back()));
  spare_nodes_.pop_back();
  ++stats_.allocations;
  stats_.live_bytes += request.bytes;
  stats_.peak_live_bytes = std::max(stats_.peak_live_bytes, stats_.live_bytes);
  return block;
}

PoolBlock* PinnedPoolState::take_warm(const Request& request) {
  refuse_if_forked();
  if (losses_seen_.load(std::memory_order_relaxed) != Context::losses()) return nullptr;
  return take(request, heap::Heap::Search::quick);
}

void* PinnedPoolState::allocate(std::size_t bytes, std::size_t alignment) {
  const Request request{bytes, alignment};
  PoolBlock* block = take_warm(request);
  while (block == nullptr) {
    std::unique_lock lock(mutex_);
    if ((block = supply(request, nullptr)) != nullptr) break;
    const PoolStats now = stats();
    const bool could_fit = bytes <= max_bytes_ - now.live_bytes;
    const bool is_parking = parking_.load() != 0;
    std::unique_lock pending_lock(pending_mutex_);
    const bool is_coming = is_parking || std::ranges::any_of(pending_, [](const Pending& each) {
                             return std::ranges::none_of(each.fences, is_graph);
                           });
    const bool hurries = std::ranges::any_of(pending_, [](const Pending& each) {
      return std::ranges::any_of(each.fences, &Fence::needs_hurrying);
    });
    pending_lock.unlock();
    if (could_fit && is_coming) {
      lock.unlock();
      if (hurries) hurry_deferred();
      std::this_thread::sleep_for(std::chrono::microseconds(100));
      continue;
    }
    const std::size_t room = room_for(round_up(bytes, heap::granule), alignment);
    if (could_fit)
      release_unused(
          room > max_bytes_ - now.reserved_bytes ? max_bytes_ - std::min(room, max_bytes_) : 0);
    if (could_fit && (block = supply(request, nullptr)) != nullptr) break;
    throw OutOfMemory(
        bytes, formatted("gpubuf: out of pinned memory: requested {} bytes ({} rounded), with {} "
                         "live, {} reserved, a limit of {} and {} free under it",
                         bytes, room, now.live_bytes, now.reserved_bytes, max_bytes_,
                         max_bytes_ - now.live_bytes));
  }
  if (hooks_on()) on_allocate(event_of(*block, this));
  return block->data;
}

PoolBlock* PinnedPoolState::try_allocate(std::size_t bytes, Context& context) {
  const Request request{bytes, 1};
  if (PoolBlock* const block = take_warm(request)) return block;
  const std::lock_guard lock(mutex_);
  return supply(request, &context);
}

PoolBlock* PinnedPoolState::supply(const Request& request, Context* context) {
  recover_from_reset();
  collect();
  const std::size_t room = room_for(round_up(request.bytes, heap::granule), request.alignment);
  do {
    if (PoolBlock* const block = take(request, heap::Heap::Search::thorough)) return block;
  } while (grow(room, context));
  return nullptr;
}

void PinnedPoolState::deallocate(void* data) noexcept {
  if (forked()) return;
  std::unique_lock lock(lock_);
  const auto found = live_.find(to_address(data));
  if (found == live_.end() && lost_blocks_ != 0) {
    --lost_blocks_;
    return;
  }
  if (found == live_.end()) {
    lock.unlock();
    retry_or_report([&] {
      throw std::invalid_argument(
          formatted("gpubuf: {} is not a live block of this pinned pool", data));
    });
    return;
  }
  PoolBlock& block = *found->second;
  LiveBlocks::node_type node = live_.extract(found);
  if (spare_nodes_.size() < most_spare_nodes) spare_nodes_.push_back(std::move(node));
  ++stats_.frees;
  stats_.live_bytes -= block.bytes;
  const bool announces = hooks_on() && region_bytes_ == 0;
  if (!announces && block.uses.load() == nullptr) return heap_.free(block);
  ++parking_;
  lock.unlock();
  if (announces) on_free(event_of(block, this));
  if (block.uses.load() != nullptr) {
    park(block);
  } else {
    lock.lock();
    heap_.free(block);
    lock.unlock();
  }
  --parking_;
}

void PinnedPoolState::park(PoolBlock& block) noexcept {
  if (exiting()) return;
  Retirement retirement(block);
  retry_or_report([&] {
    Prerequisites idle = retirement.prerequisites();
    std::vector<FencePtr> fences = idle.fences;
    if (!idle.late.empty()) {
      const auto over = std::make_shared<Fence>(Fence::Kind::barrier, *idle.late.front().context);
      fences.push_back(over);
      defer(std::move(idle), [over] { over->signal(); });
    }
    const std::lock_guard lock(pending_mutex_);
    pending_.push_back({&block, std::move(fences)});
  });
}

// Each block is looked at alone, so one unfinished copy holds up no other.
void PinnedPoolState::collect() {
  const std::lock_guard pending_lock(pending_mutex_);
  std::erase_if(pending_, [&](const Pending& pending) {
    if (!std::ranges::all_of(pending.fences, &Fence::reached)) return false;
    const std::lock_guard lock(lock_);
    heap_.free(*pending.block);
    return true;
  });
}

PoolStats PinnedPoolState::stats() {
  refuse_if_forked();
  const std::lock_guard lock(lock_);
  PoolStats result = stats_;
  result.live_blocks = live_.size();
  result.largest_free_block = heap_.largest_free();
  return result;
}

void PinnedPoolState::reset_peaks() {
  refuse_if_forked();
  const std::lock_guard lock(lock_);
  stats_.peak_live_bytes = stats_.live_bytes;
  stats_.peak_reserved_bytes = stats_.reserved_bytes;
}

}  // namespace gpubuf::detail

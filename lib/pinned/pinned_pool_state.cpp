#include "pinned/pinned_pool_state.hpp"

#include "lifetime/retirement.hpp"
#include "observe/findings.hpp"

namespace gpubuf::detail {
namespace {

// Bounds what a miss costs before the pool grows.
constexpr std::size_t streams_per_miss = 16;

BlockEvent event_of(const AllocationRecord& record, const PinnedPoolState* pool) noexcept {
  return {record.data, record.bytes, -1, pool, "pinned", nullptr};
}

bool in_callback(const Prerequisites& uses) noexcept {
  return std::ranges::any_of(uses.fences,
                             [](const FencePtr& fence) { return fence->context().in_callback(); });
}

}  // namespace

std::shared_ptr<PinnedPoolState> PinnedPoolState::create(const PinnedSettings& settings) {
  return {new PinnedPoolState(settings), [](PinnedPoolState* pool) {
            if (running()) retry_or_report([&] { pool->dismantle(); });
          }};
}

void PinnedPoolState::dismantle() {
  const auto end = [this] {
    regions_.give_up_all(quarantine_.bytes() != 0);
    delete this;
  };
  Prerequisites idle;
  for (const auto& [key, entry] : pending_.entries())
    idle.fences.insert(idle.fences.end(), entry.fences.begin(), entry.fences.end());
  std::erase_if(idle.fences, [](const FencePtr& fence) { return fence->known_reached(); });
  idle.fences.empty() ? end() : defer(std::move(idle), end);
}

PoolBlock* PinnedPoolState::find(const void* data, std::size_t bytes) {
  while (true) {
    PoolBlock* block = nullptr;
    PinnedPoolState* pool = nullptr;
    RegionIndex::instance().with(to_address(data), [&](const RegionIndex::Entry& entry) {
      block = entry.shard->live_block_over(to_address(data), bytes);
      pool = entry.pool;
    });
    // A live block keeps its pool alive. After a reset it may turn out to be lost.
    if (block == nullptr || pool->regions_.is_intact()) return block;
    pool->regions_.recover_from_reset();
  }
}

bool PinnedPoolState::announces() const noexcept {
  return hooks_on() && settings_.region_bytes == 0;
}

PoolBlock* PinnedPoolState::take_warm(const PinnedRequest& request) {
  refuse_if_forked();
  if (budget_.has_waiters() || !regions_.is_intact()) return nullptr;
  return shards_.take(shards_.of_this_thread(), request, settings_.tier_for(request.bytes),
                      Fit::quick);
}

PoolBlock* PinnedPoolState::take(const PinnedRequest& request, Context* context,
                                 std::size_t busy_streams) {
  if (!regions_.is_intact()) regions_.recover_from_reset();
  collect_pending(busy_streams);
  return regions_.take(request, context);
}

[[gnu::flatten]] void* PinnedPoolState::allocate(std::size_t bytes, std::size_t alignment) {
  const PinnedRequest request{bytes, alignment};
  PoolBlock* block = take_warm(request);
  if (block == nullptr) [[unlikely]] {
    block = &allocate_slow(request);
  }
  if (announces()) on_allocate(event_of(*block, this));
  return block->data;
}

void* PinnedPoolState::try_allocate(std::size_t bytes, Context& context) {
  const PinnedRequest request{bytes, 1};
  PoolBlock* block = take_warm(request);
  if (block == nullptr) block = take(request, &context, every_stream);
  return block != nullptr ? block->data : nullptr;
}

[[gnu::noinline]] PoolBlock& PinnedPoolState::allocate_slow(const PinnedRequest& request) {
  const auto survey = [&] {
    return PoolSurvey{stats().live_blocks,
                      [self = shared_from_this()] { return self->snapshot(); }};
  };
  return out_of_memory_.retrying([&]() -> PoolBlock& { return take_or_wait(request); }, survey);
}

PoolBlock& PinnedPoolState::take_or_wait(const PinnedRequest& request) {
  if (request.bytes > settings_.max_bytes) throw_out_of_memory(request);
  if (!budget_.has_waiters()) {
    const auto is_due = [this, &request] {
      return quarantine_.is_due(request.room()) ||
             (quarantine_.bytes() != 0 &&
              regions_.reserved() + round_up(request.room(), huge_page_bytes) >
                  regions_.ceiling_for(request));
    };
    if (is_due()) clear_quarantine(is_due);
    if (PoolBlock* const block = take(request, nullptr, streams_per_miss)) return *block;
    hurry_deferred(JobKind::prompt);
  }
  Budget::Turn turn(budget_);

  // What is coming is always counted before the attempt, so nothing can arrive unseen in between.
  while (true) {
    const bool is_ending = ending_.load() != 0;
    const bool is_deferred = budget_.deferred().hurry() != 0;
    std::size_t largest_pending = 0;
    pending_.for_each(
        [&](const auto& entry) { largest_pending = std::max(largest_pending, entry.item->size); });
    if (PoolBlock* const block = take(request, nullptr, every_stream)) return *block;
    if (request.bytes > settings_.max_bytes - shards_.totals().live_bytes)
      throw_out_of_memory(request);
    if (quarantine_.bytes() != 0) {
      clear_quarantine();
      continue;
    }

    // Unpinning waits for the device, and so for longer than a pending block of the right size
    // takes.
    const std::size_t room = request.room();
    const std::size_t reserved = regions_.reserved();
    const std::size_t keep =
        room > settings_.max_bytes - reserved ? excess(settings_.max_bytes, room) : 0;
    const std::size_t unused = largest_pending < room ? regions_.unused_bytes() : 0;
    if (unused != 0 && (keep == 0 ? room <= settings_.max_bytes - excess(reserved, unused)
                                  : excess(reserved, unused) <= keep)) {
      regions_.release_unused(keep);
      continue;
    }
    for (PinnedShard& shard : shards_.in_use()) {
      if (PoolBlock* const block =
              shards_.take(shard, request, settings_.tier_for(request.bytes), Fit::any))
        return *block;
    }
    if (!is_ending && !is_deferred && largest_pending == 0) throw_out_of_memory(request);
    turn.await_free();
  }
}

void PinnedPoolState::throw_out_of_memory(const PinnedRequest& request) {
  std::size_t unused = 0;
  const PoolStats now = stats(&unused);
  const std::size_t live = now.live_bytes;
  const std::size_t reserved = now.reserved_bytes;
  const std::size_t left = settings_.max_bytes - live;
  std::string cause;
  if (request.room() <= settings_.max_bytes - reserved) {
    cause = "; the system has no more to pin";
  } else if (request.room() <= left) {
    cause =
        request.room() + now.graph_bytes > left
            ? formatted("; graphs hold {} bytes", now.graph_bytes)
            : why_it_does_not_fit(request.room(), excess(reserved, unused), settings_.max_bytes);
  }
  throw OutOfMemory(
      request.bytes,
      formatted("gpubuf: out of pinned memory: requested {} bytes ({} rounded), with {} "
                "live, {} reserved, a limit of {} and {} free under it{}",
                request.bytes, request.room(), live, reserved, settings_.max_bytes, left, cause));
}

void PinnedPoolState::deallocate(void* data, const FencePtr& fence) noexcept {
  if (forked()) return;
  const bool keep = !settings_.all_uses_announced || fence || announces();
  PinnedShard* shard = &shards_.of_this_thread();
  PinnedShard::Ended ended = shard->end(data, keep, ending_);
  if (!ended.was_live) [[unlikely]] {
    RegionIndex::instance().with(to_address(data), [&](const RegionIndex::Entry& entry) {
      if (entry.pool == this) ended = (shard = entry.shard)->end(data, keep, ending_);
    });
    if (!ended.was_live && !RegionIndex::instance().remove_lost(to_address(data))) {
      run_or_report([&] { refuse("{} is not a live block of this pinned pool", data); });
    }
  }
  if (ended.block == nullptr) return budget_.note_free();
  // The handler could allocate, and would then wait for this very free.
  hold_reports();
  finish_free(*shard, *ended.block, fence);
  --ending_;
  budget_.note_free();
  release_reports();
}

[[gnu::noinline]] void PinnedPoolState::finish_free(PinnedShard& shard, PoolBlock& block,
                                                    const FencePtr& fence) noexcept {
  if (announces()) on_free(event_of(block, this));
  if (exiting()) return;
  Retirement retirement(block);
  if (!retirement.has_uses() && !fence) return release(block);
  retry_or_report([&] {
    Prerequisites uses = retirement.prerequisites();
    if (fence) uses.fences.push_back(fence);
    std::erase_if(uses.fences, [](const FencePtr& each) { return each->known_reached(); });
    const bool is_in_graph = uses.waits_for_graph();
    if (!settings_.all_uses_announced && !is_in_graph) return release(block);
    if (uses.only_events() && !in_callback(uses))
      return uses.fences.empty() ? release(block) : add_pending(block, uses.fences);
    if (is_in_graph) shard.keep_for_graph(block);
    retire(std::move(uses), block.size, budget_.deferred(),
           [self = shared_from_this(), &block] { self->release(block); });
  });
}

void PinnedPoolState::add_pending(PoolBlock& block, const std::vector<FencePtr>& fences) {
  pending_.add(&block, fences);
  // Without this, a pool with room to spare would keep an event for every block that it had lent.
  if (++pending_adds_ % 16 == 0) collect_pending(4);
}

void PinnedPoolState::collect_pending(std::size_t busy_streams) noexcept {
  pending_.collect(busy_streams, [](PoolBlock* block) { PinnedShard::put_back(*block); });
}

void PinnedPoolState::release(PoolBlock& block) noexcept {
  settings_.all_uses_announced ? PinnedShard::put_back(block) : quarantine_.add(block);
}

void PinnedPoolState::clear_quarantine(const Quarantine::Wanted& is_wanted) {
  quarantine_.clear(
      [](heap::Block& block) { PinnedShard::put_back(static_cast<PoolBlock&>(block)); }, is_wanted);
}

PoolStats PinnedPoolState::stats(std::size_t* free_bytes) {
  refuse_if_forked();
  PoolStats stats = shards_.totals();
  for (PinnedShard& shard : shards_.in_use()) shard.add_figures(stats, free_bytes);
  stats.reserved_bytes = regions_.reserved();
  stats.peak_reserved_bytes = std::max(stats.reserved_bytes, regions_.peak_reserved().get());
  stats.max_bytes = settings_.max_bytes;
  return stats;
}

// The regions come from the index, since RegionSet's lock is held while unpinning waits for the
// device. A region enters the index before it has a block, and leaves it after.
Snapshot PinnedPoolState::snapshot() {
  refuse_if_forked();
  if (!regions_.in_callback()) collect_pending(every_stream);
  const PoolStats before = stats();
  SnapshotBuilder builder(-1, history_);
  builder.expect_blocks(before.live_blocks);
  builder.set_refused_bytes(out_of_memory_.refused_bytes());
  RegionIndex::instance().with_regions_of(*this, [&](const std::vector<PinnedRegion>& regions) {
    for (const PinnedRegion& region : regions) builder.add_page(region.address(), region.size());
    shards_.report(builder);
  });
  return std::move(builder).finish(before);
}

void PinnedPoolState::reset_peaks() {
  refuse_if_forked();
  shards_.totals(true);
  regions_.peak_reserved().reset(regions_.reserved());
}

void PinnedPoolState::trim(std::size_t keep_bytes) {
  refuse_if_forked();
  if (!regions_.is_intact()) regions_.recover_from_reset();
  hurry_deferred(JobKind::prompt);  // for the blocks of graphs that have just gone
  static_cast<void>(budget_.deferred().hurry());
  collect_pending(every_stream);
  if (regions_.reserved() > keep_bytes) clear_quarantine();
  regions_.release_unused(keep_bytes);
  regions_.release_spare(keep_bytes);
}

}  // namespace gpubuf::detail

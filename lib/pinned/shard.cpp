#include "pinned/shard.hpp"

#include "lifetime/retirement.hpp"

namespace gpubuf::detail {

namespace {

bool is_discarded(const PoolBlock& block) noexcept { return block.data == nullptr; }

// The search for a region of the right size would miss a block that was freed lazily.
void free_into_heap(PoolBlock& block) noexcept {
  auto& heap = *static_cast<PinnedHeap*>(block.owner);
  block.size >= mib ? heap.free(block) : heap.free_lazily(block);
}

}  // namespace

// The locks are all of one rank, so they are taken in the order of their addresses.
auto PinnedShard::lock_all(std::span<PinnedShard> shards) noexcept {
  for (PinnedShard& shard : shards) {
    shard.lock_.lock();
    note_unlocked(LockRank::arena);
    shard.was_counted_ = true;
  }
  return OnExit([shards] {
    for (PinnedShard& shard : shards) shard.lock_.unlock();
  });
}

PinnedShard::~PinnedShard() {
  for (const auto& [address, block] : all_live()) const Retirement ended(*block);
}

PoolBlock* PinnedShard::take_from(Tier tier, const PinnedRequest& request, Fit fit) {
  PinnedHeap* const heap = heap_of(tier).get();
  if (heap == nullptr) return nullptr;
  std::size_t size = request.size();
  if (tier == Tier::large && fit != Fit::any) {
    const heap::Block* const region = heap->find(request.room());
    if (region == nullptr || region->size > 2 * request.room()) return nullptr;
    if (region->address % request.alignment == 0) size = region->size;
  }
  using enum heap::Heap::Search;
  const auto search = tier == Tier::shared && fit == Fit::quick ? quick : thorough;
  auto* const block = static_cast<PoolBlock*>(heap->allocate(size, request.alignment, search));
  if (block != nullptr) block->owner = heap;
  return block;
}

PinnedShard::Taken PinnedShard::take(const PinnedRequest& request, Tier tier, Fit fit) {
  Taken taken{.had_to_wait = !lock_.lock()};
  const std::lock_guard lock(lock_, std::adopt_lock);
  if (taken.had_to_wait && std::exchange(was_counted_, false)) taken.had_to_wait = false;
  static_cast<void>(all_live());
  if (spare_count_ == 0) {
    LiveBlocks one{{0, nullptr}};
    spare_nodes_[spare_count_++] = one.extract(one.begin());
  }
  taken.block = take_from(tier, request, fit);
  if (taken.block == nullptr && fit == Fit::any)
    taken.block = take_from(tier == Tier::large ? Tier::shared : Tier::large, request, fit);
  if (taken.block == nullptr) return taken;
  PoolBlock& block = *taken.block;
  block.data = to_pointer(block.address);
  block.bytes = request.bytes;
  block.capture = 0;
  set_label(block.label);
  latest_ = &block;
  ++allocations_;
  live_bytes_ += request.bytes;
  taken.over_allowance = live_bytes_ > allowance_;
  return taken;
}

PinnedShard::LiveBlocks& PinnedShard::all_live() noexcept {
  if (latest_ == nullptr) return live_;
  GPUBUF_ASSERT(spare_count_ != 0);
  LiveBlocks::node_type& node = spare_nodes_[--spare_count_];
  node.key() = latest_->address;
  node.mapped() = std::exchange(latest_, nullptr);
  live_.insert(std::move(node));
  return live_;
}

PoolBlock& PinnedShard::end(LiveBlocks::iterator entry) noexcept {
  PoolBlock& block = *entry->second;
  LiveBlocks::node_type node = live_.extract(entry);
  if (spare_count_ < spare_nodes_.size()) spare_nodes_[spare_count_++] = std::move(node);
  return count_end(block);
}

PoolBlock& PinnedShard::count_end(PoolBlock& block) noexcept {
  GPUBUF_ASSERT(block.bytes <= live_bytes_);
  ++frees_;
  live_bytes_ -= block.bytes;
  return block;
}

PinnedShard::Ended PinnedShard::end(const void* data, bool keep,
                                    std::atomic<unsigned>& kept) noexcept {
  const std::lock_guard lock(lock_);
  const bool is_latest = latest_ != nullptr && latest_->data == data;
  const auto entry = is_latest ? live_.end() : live_.find(to_address(data));
  if (!is_latest && entry == live_.end()) return {};
  PoolBlock& block = is_latest ? count_end(*std::exchange(latest_, nullptr)) : end(entry);
  if (keep || block.uses.load() != nullptr) {
    ++kept;
    return {true, &block};
  }
  free_into_heap(block);
  return {true, nullptr};
}

void PinnedShard::keep_for_graph(const PoolBlock& block) {
  const std::lock_guard lock(lock_);
  kept_for_graphs_.insert(&block);
}

void PinnedShard::put_back(PoolBlock& block) noexcept {
  GPUBUF_ASSERT(block.uses.load() == nullptr);
  PinnedShard& shard = static_cast<PinnedHeap*>(block.owner)->shard;
  const std::lock_guard lock(shard.lock_);
  if (!shard.kept_for_graphs_.empty()) shard.kept_for_graphs_.erase(&block);
  if (!is_discarded(block)) free_into_heap(block);
}

PoolBlock* PinnedShard::live_block_over(std::uintptr_t address, std::size_t bytes) noexcept {
  const std::lock_guard lock(lock_);
  const auto after = all_live().upper_bound(address);
  if (after == live_.begin()) return nullptr;
  PoolBlock* const block = std::prev(after)->second;
  return address + bytes <= block->end() ? block : nullptr;
}

bool PinnedShard::has_live_block_in(std::uintptr_t address, std::size_t bytes) noexcept {
  const std::lock_guard lock(lock_);
  const LiveBlocks& live = all_live();
  return live.lower_bound(address) != live.lower_bound(address + bytes);
}

PoolBlock* PinnedShard::end_first_in(std::uintptr_t address, std::size_t bytes) noexcept {
  const std::lock_guard lock(lock_);
  const auto first = all_live().lower_bound(address);
  return first != live_.end() && first->first < address + bytes ? &end(first) : nullptr;
}

void PinnedShard::prepare_tier(Tier tier, bool has_quarantine) {
  using enum BlockOwner::Kind;
  const std::lock_guard lock(lock_);
  if (!heap_of(tier))
    heap_of(tier) =
        std::make_unique<PinnedHeap>(*this, has_quarantine ? quarantined_heap : pinned_heap);
}

void PinnedShard::add_region(heap::Bundle&& region, Tier tier) noexcept {
  const std::lock_guard lock(lock_);
  heap_of(tier)->add(std::move(region));
}

bool PinnedShard::has_region_in(Tier tier) noexcept {
  const std::lock_guard lock(lock_);
  return heap_of(tier) && heap_of(tier)->size() != 0;
}

heap::Block* PinnedShard::whole(std::uintptr_t address, std::size_t bytes, Tier tier) noexcept {
  heap_of(tier)->merge_delayed();
  return heap_of(tier)->free_block_over(address, bytes);
}

bool PinnedShard::is_unused(std::uintptr_t address, std::size_t bytes, Tier tier) noexcept {
  const std::lock_guard lock(lock_);
  return whole(address, bytes, tier) != nullptr;
}

bool PinnedShard::extract_region(std::uintptr_t address, std::size_t bytes, Tier tier,
                                 heap::Bundle& into) {
  const std::lock_guard lock(lock_);
  heap::Block* const block = whole(address, bytes, tier);
  if (block != nullptr) heap_of(tier)->extract(*block, into);
  return block != nullptr;
}

void PinnedShard::discard_region(std::uintptr_t address, std::size_t bytes, Tier tier) {
  const std::lock_guard lock(lock_);
  heap::Heap& heap = *heap_of(tier);
  heap.merge_delayed();
  std::vector<PoolBlock*> blocks;
  heap.for_each_block([&](heap::Block& block) {
    if (block.address - address < bytes) blocks.push_back(static_cast<PoolBlock*>(&block));
  });
  heap::Bundle& nodes = discarded_.emplace_front();
  for (PoolBlock* const block : blocks) {
    heap.extract(*block, nodes);
    block->data = nullptr;
  }
}

std::uintptr_t PinnedShard::unused_region_for(std::size_t room, Tier tier) noexcept {
  const std::lock_guard lock(lock_);
  if (!heap_of(tier)) return 0;
  heap_of(tier)->merge_delayed();
  const heap::Block* const block = heap_of(tier)->find(room);
  const bool suits = block != nullptr && (tier == Tier::shared || block->size <= 2 * room);
  return suits && heap::Heap::stands_alone(*block) ? block->address : 0;
}

void PinnedShard::raise_peak(std::span<PinnedShard> shards, PoolStats& totals,
                             bool resets) noexcept {
  const auto locks = lock_all(shards);
  totals.live_bytes = totals.allocations = totals.frees = 0;
  for (PinnedShard& shard : shards) {
    totals.live_bytes += shard.live_bytes_;
    totals.allocations += shard.allocations_;
    totals.frees += shard.frees_;
  }
  totals.live_blocks = totals.allocations - totals.frees;
  totals.peak_live_bytes = std::max(resets ? 0 : totals.peak_live_bytes, totals.live_bytes);

  // Each keeps what it had to spare, as far as that goes. The rest is for those that ran over.
  // The one that goes short varies, or two busy shards could trade beside a full, idle one.
  std::size_t spare = totals.peak_live_bytes - totals.live_bytes;
  PinnedShard* over = nullptr;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    PinnedShard& shard = shards[(totals.allocations + i) % shards.size()];
    if (shard.live_bytes_ > shard.allowance_) over = &shard;
    const std::size_t kept = std::min(spare, excess(shard.allowance_, shard.live_bytes_));
    shard.allowance_ = shard.live_bytes_ + kept;
    spare -= kept;
  }
  if (over != nullptr) over->allowance_ += spare;
}

void PinnedShard::report(std::span<PinnedShard> shards, SnapshotBuilder& builder) {
  const auto locks = lock_all(shards);
  for (PinnedShard& shard : shards) {
    for (const auto& [address, block] : shard.all_live()) {
      builder.add_block(
          {.address = address, .size = block->size, .bytes = block->bytes, .label = block->label});
    }
    for (const PoolBlock* const block : shard.kept_for_graphs_) {
      if (!is_discarded(*block))
        builder.add_free(block->address, block->size, Snapshot::State::graph);
    }
    for (const auto& heap : shard.heaps_) {
      if (!heap) continue;
      heap->merge_delayed();
      heap->for_each_free(heap::granule, [&](const heap::Block& block) {
        builder.add_free(block.address, block.size, Snapshot::State::idle);
        return true;
      });
    }
  }
}

void PinnedShard::add_figures(PoolStats& stats, std::size_t* free_bytes) noexcept {
  const std::lock_guard lock(lock_);
  for (const PoolBlock* const block : kept_for_graphs_)
    stats.graph_bytes += is_discarded(*block) ? 0 : block->size;
  for (const auto& heap : heaps_) {
    if (!heap) continue;
    heap->merge_delayed();
    if constexpr (checks_on) heap->validate();
    stats.largest_free_block = std::max(stats.largest_free_block, heap->largest_free());
    if (free_bytes != nullptr) *free_bytes += heap->free_bytes();
  }
}

}  // namespace gpubuf::detail

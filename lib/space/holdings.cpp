#include "space/holdings.hpp"

#include "observe/snapshot_builder.hpp"

namespace gpubuf::detail {

PoolBlock& Holdings::add_block(std::shared_ptr<BlockOwner> owner, const void* stream) {
  heap::Block* node = nullptr;
  pool_blocks().take({&node, 1});
  auto& block = static_cast<PoolBlock&>(*node);
  block.arena = &arenas_.streamless();
  block.owner = owner.get();
  block.data = nullptr;
  block.bytes = 0;
  block.ready_stamp = no_work;
  block.capture = 0;
  set_label(block.label);
  const auto undo = on_throw([&] { pool_blocks().give({&node, 1}); });
  const std::lock_guard lock(lock_);
  blocks_[&block] = {std::move(owner), stream};
  return block;
}

void Holdings::place_block(PoolBlock& block, std::uintptr_t address, std::size_t bytes) noexcept {
  block.arena->count_change(block.bytes, bytes);
  arenas_.note_allocation(*block.arena);
  const std::lock_guard lock(lock_);
  // Views on other threads may be reading it while a growable buffer grows.
  if (block.data != to_pointer(address)) block.data = to_pointer(address);
  block.address = address;
  block.bytes = bytes;
}

void Holdings::show_block_at(PoolBlock& block, std::uintptr_t address) noexcept {
  const std::lock_guard lock(lock_);
  block.address = address;
}

void Holdings::remove_block(PoolBlock& block) noexcept {
  GPUBUF_ASSERT(block.bytes == 0 && block.uses.load() == nullptr);
  std::unique_lock lock(lock_);
  const auto entry = blocks_.extract(&block);  // goes last: the pool may end with it
  lock.unlock();
  heap::Block* const node = &block;
  pool_blocks().give({&node, 1});
}

void Holdings::set_graph_range(std::uintptr_t address, std::size_t size) {
  const std::lock_guard lock(lock_);
  graph_bytes_ += size - std::exchange(graph_ranges_[address], size);
}

void Holdings::remove_graph_range(std::uintptr_t address) noexcept {
  const std::lock_guard lock(lock_);
  if (const auto range = graph_ranges_.extract(address)) graph_bytes_ -= range.mapped();
}

void Holdings::report(SnapshotBuilder& snapshot, const PageTable& pages) const {
  const std::lock_guard lock(lock_);
  for (const auto& [block, entry] : blocks_) {
    if (block->bytes == 0) continue;
    snapshot.add_block({block->address, round_up(block->bytes, block_unit), block->bytes,
                        to_address(entry.stream), block->label});
  }
  for (const auto& [address, size] : graph_ranges_) {
    if (size != 0) snapshot.add_free(address, size, Snapshot::State::graph);
  }
  pages.for_each([&](const heap::Range& page) { snapshot.add_page(page.address, page.size); });
}

}  // namespace gpubuf::detail

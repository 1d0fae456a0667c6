#include "heap/heap.hpp"

namespace gpubuf::heap {

Heap::~Heap() {
  for (auto& [address, span] : spans_) {
    for (Block* block = span.bottom.above; block != &span.top;)
      drop(*std::exchange(block, block->above));
  }
  give_spares(spare_count_);
}

void Heap::give_spares(std::size_t count) noexcept {
  std::array<Block*, most_spares> blocks{};
  for (Block*& block : std::span(blocks).first(count)) block = &pop_spare();
  source_.give(std::span(blocks).first(count));
}

void Heap::restock() {
  std::array<Block*, restock_count> blocks{};
  source_.take(blocks);
  for (Block* const block : blocks) drop(*block);
}

Block* Heap::allocate_slow(std::size_t size, std::size_t alignment, Search search) {
  merge_delayed();
  const auto looks = static_cast<std::size_t>(search);
  Block* block = lists_.find(size, looks);
  if (block != nullptr && block->address % alignment != 0) {
    block = lists_.find(size + alignment - granule, looks);
  }
  if (block == nullptr) return nullptr;
  stock(2);
  return &carve(*block, (block->address + alignment - 1) & ~(alignment - 1), size);
}

// Allocates part of a free block. Needs two spare nodes.
Block& Heap::carve(Block& block, std::uintptr_t address, std::size_t size) noexcept {
  lists_.erase(block);
  Block* part = &block;
  if (address != block.address) {
    part = &split(block, address - block.address);
    lists_.insert(block);
  }
  if (part->size != size) lists_.insert(split(*part, size));
  free_bytes_ -= size;
  return *part;
}

bool Heap::try_resize(Block& block, std::size_t size) {
  GPUBUF_ASSERT(!is_free(block) && size != 0 && size % granule == 0);
  merge_delayed();
  stock(1);
  if (size > block.size) {
    if (!is_free(*block.above) || block.size + block.above->size < size) return false;
    free_bytes_ -= block.above->size;
    absorb(block, *block.above);
  }
  if (size < block.size) free(split(block, size));
  return true;
}

void Heap::add(Bundle&& space) noexcept {
  while (!space.empty()) free(add_first(space));
}

Block& Heap::add_first(Bundle& space) noexcept {
  GPUBUF_ASSERT(space.source_ == &source_);
  const auto added = spans_.insert(space.spans_.extract(space.spans_.begin())).position;
  Span& span = added->second;
  GPUBUF_ASSERT(added == spans_.begin() || std::prev(added)->second.top.address <= added->first);
  GPUBUF_ASSERT(std::next(added) == spans_.end() || span.top.address <= std::next(added)->first);
  Block& block = *span.bottom.above;
  block.address = added->first;
  block.size = span.top.address - added->first;
  block.lists = nullptr;
  space.bytes_ -= block.size;
  size_ += block.size;
  link(span.bottom, block);
  link(block, span.top);

  join(added, std::next(added));
  if (added != spans_.begin()) join(std::prev(added), added);
  return block;
}

void Heap::join(Spans::iterator lower, Spans::iterator upper) noexcept {
  if (upper == spans_.end()) return;
  Span& low = lower->second;
  Span& high = upper->second;
  if (low.top.address != upper->first || low.region != high.region) return;
  link(*low.top.below, *high.bottom.above);
  link(*high.top.below, low.top);
  low.top.address = high.top.address;
  spans_.erase(upper);
}

Range Heap::remove(Block& block, std::uintptr_t address, std::size_t size) {
  Bundle removed;
  extract(block, address, size, removed);
  return removed.last();
}

void Heap::extract(Block& block, std::uintptr_t address, std::size_t size, Bundle& into) {
  GPUBUF_ASSERT(block.address <= address && address + size <= block.end());
  GPUBUF_ASSERT(is_free(block) || size == block.size);
  stock(2);
  Spans::node_type node = Bundle::make_node();
  const auto holder = std::prev(spans_.upper_bound(address));
  Span& low = holder->second;
  const Range range{address, size, low.region};
  Span* const high =
      range.end() != low.top.address ? &spans_.try_emplace(range.end()).first->second : nullptr;

  Block& part = is_free(block) ? carve(block, address, size) : block;
  if (high != nullptr) {
    high->region = low.region;
    high->top.address = low.top.address;
    link(*low.top.below, high->top);
    link(high->bottom, *part.above);
  }
  link(*part.below, low.top);
  low.top.address = address;
  if (address == holder->first) spans_.erase(holder);
  size_ -= size;
  into.insert(std::move(node), range, part, source_);
}

Block* Heap::free_block_over(std::uintptr_t address, std::size_t size) noexcept {
  const auto after = spans_.upper_bound(address);
  if (after == spans_.begin()) return nullptr;
  Span& span = std::prev(after)->second;
  if (address + size > span.top.address) return nullptr;
  Block* block = span.bottom.above;
  while (block->end() <= address) block = block->above;
  return is_free(*block) && block->end() >= address + size ? block : nullptr;
}

Block* Heap::last_below(std::uintptr_t end) const noexcept {
  const auto after = spans_.lower_bound(end);
  if (after == spans_.begin()) return nullptr;
  const Span& span = std::prev(after)->second;
  return span.top.address == end ? span.top.below : nullptr;
}

void Heap::validate() const noexcept {
  std::size_t bytes = 0;
  std::size_t free = 0;
  std::size_t free_blocks = 0;
  std::uintptr_t reached = 0;
  for (const auto& [address, span] : spans_) {
    GPUBUF_VERIFY(reached <= address && address < span.top.address);
    reached = address;
    for (const Block* block = span.bottom.above; block != &span.top; block = block->above) {
      GPUBUF_VERIFY(block->address == reached && block->size != 0 && block->size % granule == 0);
      GPUBUF_VERIFY(block->below->above == block && block->above->below == block);
      GPUBUF_VERIFY(!is_free(*block) || !is_free(*block->above));
      reached = block->end();
      bytes += block->size;
      free += is_free(*block) || block == last_ ? block->size : 0;
      free_blocks += is_free(*block);
    }
    GPUBUF_VERIFY(reached == span.top.address);
  }
  GPUBUF_VERIFY(bytes == size_ && free == free_bytes_ && free_blocks == lists_.validate());
}

}  // namespace gpubuf::heap

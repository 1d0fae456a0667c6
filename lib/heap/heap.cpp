#include "heap/heap.hpp"

#include <array>
#include <iterator>

namespace gpubuf::heap {

Heap::~Heap() {
  for (auto& [address, span] : spans_) {
    for (Block* block = span.bottom.above; block != &span.top; block = block->above) drop(*block);
  }
  while (spares_ != nullptr) source_.give(pop_spare());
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

void Heap::add(const Range& range) {
  stock(1);
  const auto added = spans_.try_emplace(range.address).first;
  Span& span = added->second;
  Block& block = pop_spare();
  block.address = range.address;
  block.size = range.size;
  block.free = false;
  span.region = range.region;
  span.top.address = range.end();
  link(span.bottom, block);
  link(block, span.top);
  size_ += range.size;

  join(added, std::next(added));
  if (added != spans_.begin()) join(std::prev(added), added);
  free(block);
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
  stock(2);
  const auto holder = std::prev(spans_.upper_bound(address));
  Span& low = holder->second;
  const Range range{address, size, low.region};
  Span* const high =
      range.end() != low.top.address ? &spans_.try_emplace(range.end()).first->second : nullptr;

  Block& part = block.free ? carve(block, address, size) : block;
  if (high != nullptr) {
    high->region = low.region;
    high->top.address = low.top.address;
    link(*low.top.below, high->top);
    link(high->bottom, *part.above);
  }
  link(*part.below, low.top);
  low.top.address = address;
  if (address == holder->first) spans_.erase(holder);
  drop(part);
  size_ -= size;
  return range;
}

Block* Heap::free_block_over(std::uintptr_t address, std::size_t size) noexcept {
  const auto after = spans_.upper_bound(address);
  if (after == spans_.begin()) return nullptr;
  Span& span = std::prev(after)->second;
  if (address + size > span.top.address) return nullptr;
  Block* block = span.bottom.above;
  while (block->end() <= address) block = block->above;
  return block->free && block->end() >= address + size ? block : nullptr;
}

std::size_t Heap::free_below(std::uintptr_t end) const noexcept {
  const auto after = spans_.lower_bound(end);
  if (after == spans_.begin()) return 0;
  const Span& span = std::prev(after)->second;
  return span.top.address == end && span.top.below->free ? span.top.below->size : 0;
}

}  // namespace gpubuf::heap

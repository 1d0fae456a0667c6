// Free-space bookkeeping over any set of address ranges: constant-time fit, split and merge.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/scopes.hpp"
#include "heap/bundle.hpp"
#include "heap/free_lists.hpp"

namespace gpubuf::heap {

/// Not thread-safe. A member that throws (for want of host memory) has changed nothing.
class Heap : detail::Immovable {
public:
  enum class Search : std::size_t {
    quick = 4,  ///< constant time; can miss a block that is within 3% of the request
    thorough = SIZE_MAX,
  };

  /// How many nodes it asks its source for at a time.
  static constexpr std::size_t restock_count = 16;

  explicit Heap(BlockSource& source) noexcept : source_(source) {}
  ~Heap();

  /// Null if nothing fits. `alignment` is a power of two.
  Block* allocate(std::size_t size, std::size_t alignment, Search search) {
    if (Block* const last = std::exchange(last_, nullptr)) {
      if (last->size == size && alignment <= granule) {
        free_bytes_ -= size;
        return last;
      }
      merge(*last);
    }
    Block* const block =
        alignment <= granule ? lists_.find(size, static_cast<std::size_t>(search)) : nullptr;
    if (block == nullptr) [[unlikely]] {
      return allocate_slow(size, alignment, search);
    }
    stock(1);
    lists_.erase(*block);
    if (block->size != size) lists_.insert(split(*block, size));
    free_bytes_ -= size;
    return block;
  }

  void free(Block& block) noexcept {
    free_bytes_ += block.size;
    merge(block);
  }

  /// Saves merging and splitting if the next request is for the same size, as a temporary's is.
  /// Until then only allocate and free_bytes know of the block.
  void free_lazily(Block& block) noexcept {
    merge_delayed();
    free_bytes_ += block.size;
    last_ = &block;
  }

  /// Finishes a free_lazily.
  void merge_delayed() noexcept {
    if (last_ != nullptr) merge(*std::exchange(last_, nullptr));
  }

  /// Changes the size of an allocated block, and not its address. False if what lies above is not
  /// free.
  [[nodiscard]] bool try_resize(Block& block, std::size_t size);

  /// A node that stands for no memory, to be given back to drop().
  Block& placeholder() {
    stock(1);
    Block& block = pop_spare();
    block.size = 0;
    return block;
  }
  void drop(Block& block) noexcept {
    block.next_free = spares_;
    spares_ = &block;
    if (++spare_count_ == most_spares) [[unlikely]] {
      give_spares(most_spares / 2);
    }
  }

  /// Takes over ranges, as free space.
  void add(Bundle&& space) noexcept;
  void add(const Range& range) { add(Bundle(range, source_)); }
  /// Takes over the first range, as an allocated block.
  Block& add_first(Bundle& space) noexcept;
  /// Gives up a whole block, free or allocated, or part of a free one.
  void extract(Block& block, Bundle& into) { extract(block, block.address, block.size, into); }
  void extract(Block& block, std::uintptr_t address, std::size_t size, Bundle& into);
  /// The same, for space that goes to no other heap.
  Range remove(Block& block) { return remove(block, block.address, block.size); }
  Range remove(Block& block, std::uintptr_t address, std::size_t size);

  // For a user that keeps some free blocks in lists of its own. To the heap they are allocated.

  [[nodiscard]] bool is_free(const Block& block) const noexcept { return block.lists == &lists_; }
  /// Allocates all of a free block.
  void take(Block& block) noexcept {
    lists_.erase(block);
    free_bytes_ -= block.size;
  }
  /// Lets the next two cuts succeed.
  void prepare_cuts() { stock(2); }
  /// Keeps `size` bytes in a block that is in no list, and returns the rest as another.
  Block& cut(Block& block, std::size_t size) noexcept { return split(block, size); }
  /// Adds a neighbour to a block. Neither is in a list.
  void fuse(Block& block, Block& neighbour) noexcept {
    block.address = std::min(block.address, neighbour.address);
    block.size += neighbour.size;
    link(*neighbour.below, *neighbour.above);
    drop(neighbour);
  }
  /// The last block of the span that ends at `end`, or null.
  [[nodiscard]] Block* last_below(std::uintptr_t end) const noexcept;
  [[nodiscard]] std::uintptr_t region_of(const Block& block) const noexcept {
    return std::prev(spans_.upper_bound(block.address))->second.region;
  }
  [[nodiscard]] const FreeLists& free_lists() const noexcept { return lists_; }

  /// Whether nothing else of this heap touches the block.
  [[nodiscard]] static bool stands_alone(const Block& block) noexcept {
    return block.below->size == 0 && block.above->size == 0;
  }

  /// Every block, free or not, by address. A delayed free shows as not free.
  template <std::invocable<Block&> Visit>
  void for_each_block(Visit visit) const {
    for (const auto& [address, span] : spans_) {
      for (Block* block = span.bottom.above; block != &span.top; block = block->above)
        visit(*block);
    }
  }
  /// The free blocks of at least `smallest` bytes, about the largest first, until `visit` returns
  /// false. It must not change the heap.
  template <std::predicate<Block&> Visit>
  void for_each_free(std::size_t smallest, Visit visit) const {
    lists_.for_each(smallest, visit);
  }

  /// Aborts unless every invariant holds.
  void validate() const noexcept;

  /// The free block that covers all of a range, or null. Linear in the blocks of its span.
  [[nodiscard]] Block* free_block_over(std::uintptr_t address, std::size_t size) noexcept;
  [[nodiscard]] Block* find(std::size_t size) const noexcept {
    return lists_.find(size, static_cast<std::size_t>(Search::thorough));
  }
  /// Within one bin of the largest free block, in constant time.
  [[nodiscard]] Block* among_largest() const noexcept { return lists_.among_largest(); }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] std::size_t free_bytes() const noexcept { return free_bytes_; }
  [[nodiscard]] std::size_t largest_free() const noexcept {
    const Block* const block = lists_.largest();
    return block != nullptr ? block->size : 0;
  }

private:
  // Nodes beyond these go back to the source, where other heaps can have them.
  static constexpr std::size_t most_spares = 256;

  static void link(Block& below, Block& above) noexcept {
    below.above = &above;
    above.below = &below;
  }

  void stock(std::size_t count) {
    if (spare_count_ < count) [[unlikely]] {
      restock();
    }
  }
  void restock();
  void give_spares(std::size_t count) noexcept;
  Block& pop_spare() noexcept {
    Block& block = *spares_;
    spares_ = block.next_free;
    --spare_count_;
    return block;
  }

  /// Keeps `size` bytes in `block`, and returns the rest. Neither is in a list.
  Block& split(Block& block, std::size_t size) noexcept {
    Block& rest = pop_spare();
    rest.address = block.address + size;
    rest.size = block.size - size;
    rest.lists = nullptr;
    block.size = size;
    link(rest, *block.above);
    link(block, rest);
    return rest;
  }

  void merge(Block& block) noexcept {
    GPUBUF_ASSERT(!is_free(block) && block.size != 0);
    if (is_free(*block.above)) absorb(block, *block.above);
    if (is_free(*block.below)) absorb(block, *block.below);
    lists_.insert(block);
  }

  void absorb(Block& block, Block& neighbour) noexcept {
    lists_.erase(neighbour);
    fuse(block, neighbour);
  }

  Block* allocate_slow(std::size_t size, std::size_t alignment, Search search);
  Block& carve(Block& block, std::uintptr_t address, std::size_t size) noexcept;
  void join(Spans::iterator lower, Spans::iterator upper) noexcept;

  Block* spares_ = nullptr;
  std::size_t spare_count_ = 0;
  std::size_t free_bytes_ = 0;
  Block* last_ = nullptr;
  FreeLists lists_;
  std::size_t size_ = 0;
  Spans spans_;
  BlockSource& source_;
};

}  // namespace gpubuf::heap

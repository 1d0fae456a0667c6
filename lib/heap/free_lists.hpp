// Free blocks by size, in two levels of bins with a bitmap over each (segregated fit).
#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/assert.hpp"

namespace gpubuf::heap {

/// Every address and size is a multiple of this.
inline constexpr std::size_t granule = 256;

class FreeLists;

/// A piece of the memory that a heap manages. The memory itself is never touched.
struct Block {
  std::uintptr_t address = 0;
  std::size_t size = 0;
  Block* below = nullptr;  // the neighbours by address
  Block* above = nullptr;
  Block* previous_free = nullptr;  // means nothing in the head of a list
  Block* next_free = nullptr;
  FreeLists* lists = nullptr;  // those that it is in; null while it is allocated

  [[nodiscard]] std::uintptr_t end() const noexcept { return address + size; }
};

class FreeLists {
public:
  void insert(Block& block) noexcept {
    const unsigned bin = bin_of(block.size);
    block.lists = this;
    block.next_free = heads_[bin];
    if (block.next_free != nullptr) block.next_free->previous_free = &block;
    heads_[bin] = &block;
    columns_[bin / row_bins] |= 1U << bin % row_bins;
    rows_ |= std::uint64_t{1} << bin / row_bins;
  }

  void erase(Block& block) noexcept {
    GPUBUF_ASSERT(block.lists == this);
    block.lists = nullptr;
    const unsigned bin = bin_of(block.size);
    if (heads_[bin] != &block) {
      block.previous_free->next_free = block.next_free;
      if (block.next_free != nullptr) block.next_free->previous_free = block.previous_free;
      return;
    }
    heads_[bin] = block.next_free;
    // A write to the new head would miss the cache, and the next lock would wait for it.
    if (block.next_free != nullptr) return __builtin_prefetch(block.next_free, 1);
    columns_[bin / row_bins] &= ~(1U << bin % row_bins);
    if (columns_[bin / row_bins] == 0) rows_ &= ~(std::uint64_t{1} << bin / row_bins);
  }

  /// Looks at up to `looks` blocks of the request's own bin, where not all are large enough, before
  /// it takes one from the next. Going straight to the next reserves 1.17x on a GPT-2 trace.
  [[nodiscard]] Block* find(std::size_t size, std::size_t looks) const noexcept {
    const unsigned bin = bin_of(size);
    Block* best = nullptr;
    for (Block* block = heads_[bin]; block != nullptr && looks-- != 0; block = block->next_free) {
      if (block->size == size) return block;
      if (block->size > size && (best == nullptr || block->size < best->size)) best = block;
    }
    if (best != nullptr) return best;

    unsigned row = bin / row_bins;
    std::uint32_t columns = columns_[row] & (~1U << bin % row_bins);
    if (columns == 0) {
      const std::uint64_t rows = rows_ & (~std::uint64_t{1} << row);
      if (rows == 0) return nullptr;
      row = static_cast<unsigned>(std::countr_zero(rows));
      columns = columns_[row];
    }
    return heads_[row * row_bins + static_cast<unsigned>(std::countr_zero(columns))];
  }

  /// Null if there is none.
  [[nodiscard]] Block* largest() const noexcept {
    Block* best = among_largest();
    for (Block* block = best; block != nullptr; block = block->next_free) {
      if (block->size > best->size) best = block;
    }
    return best;
  }

  /// In constant time; within one bin of the largest.
  [[nodiscard]] Block* among_largest() const noexcept {
    if (rows_ == 0) return nullptr;
    const auto row = static_cast<unsigned>(63 - std::countl_zero(rows_));
    return heads_[row * row_bins + static_cast<unsigned>(31 - std::countl_zero(columns_[row]))];
  }

  /// The blocks of at least `smallest` bytes, the largest bins first, until `visit` returns false.
  template <std::predicate<Block&> Visit>
  void for_each(std::size_t smallest, Visit visit) const {
    for (std::uint64_t rows = rows_; rows != 0; rows -= std::bit_floor(rows)) {
      const auto row = static_cast<unsigned>(63 - std::countl_zero(rows));
      for (std::uint32_t left = columns_[row]; left != 0; left -= std::bit_floor(left)) {
        const unsigned bin = row * row_bins + static_cast<unsigned>(31 - std::countl_zero(left));
        if (bin < bin_of(smallest)) return;
        for (Block* block = heads_[bin]; block != nullptr; block = block->next_free) {
          if (block->size >= smallest && !visit(*block)) return;
        }
      }
    }
  }

  /// Hands `take` each block that `wanted` agrees to, after erasing it.
  template <std::predicate<Block&> Wanted, std::invocable<Block&> Take>
  void take_if(Wanted wanted, Take take) {
    for (std::uint64_t rows = rows_; rows != 0; rows &= rows - 1) {
      const auto row = static_cast<unsigned>(std::countr_zero(rows));
      for (std::uint32_t columns = columns_[row]; columns != 0; columns &= columns - 1) {
        Block* next = heads_[row * row_bins + static_cast<unsigned>(std::countr_zero(columns))];
        while (next != nullptr) {
          Block& block = *std::exchange(next, next->next_free);
          if (wanted(block)) erase(block), take(block);
        }
      }
    }
  }

  [[nodiscard]] bool empty() const noexcept { return rows_ == 0; }

  /// Returns the number of blocks.
  [[nodiscard]] std::size_t validate() const noexcept {
    std::size_t count = 0;
    for (unsigned bin = 0; bin < heads_.size(); ++bin) {
      GPUBUF_VERIFY((columns_[bin / row_bins] >> bin % row_bins & 1) == (heads_[bin] != nullptr));
      GPUBUF_VERIFY((rows_ >> bin / row_bins & 1) == (columns_[bin / row_bins] != 0));
      for (const Block* block = heads_[bin]; block != nullptr; block = block->next_free, ++count) {
        GPUBUF_VERIFY(block->lists == this && bin_of(block->size) == bin);
        GPUBUF_VERIFY(block->next_free == nullptr || block->next_free->previous_free == block);
      }
    }
    return count;
  }

private:
  static constexpr unsigned row_bits = 5;
  static constexpr unsigned row_bins = 1U << row_bits;
  static constexpr unsigned row_count = 30;  // up to 2^42 bytes; the last bin takes the rest

  static unsigned bin_of(std::size_t size) noexcept {
    const std::size_t units = size / granule;
    const auto shift = static_cast<unsigned>(63 - std::countl_zero(units | row_bins)) - row_bits;
    const auto bin = shift * row_bins + static_cast<unsigned>(units >> shift);
    return bin < row_count * row_bins ? bin : row_count * row_bins - 1;
  }

  std::uint64_t rows_ = 0;
  std::array<std::uint32_t, row_count> columns_{};
  std::array<Block*, std::size_t{row_count} * row_bins> heads_{};
};

}  // namespace gpubuf::heap

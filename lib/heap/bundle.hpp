// Free space on its way from one heap to another.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <span>
#include <utility>

#include "heap/free_lists.hpp"

namespace gpubuf::heap {

struct Range {
  std::uintptr_t address = 0;
  std::size_t size = 0;
  std::uintptr_t region = 0;  ///< neighbours merge only within one region

  [[nodiscard]] std::uintptr_t end() const noexcept { return address + size; }
};

/// Where a heap gets its nodes, so that they can be the base of something larger.
class BlockSource {
public:
  /// Fills all of `blocks`, or throws.
  virtual void take(std::span<Block*> blocks) = 0;
  virtual void give(std::span<Block* const> blocks) noexcept = 0;

protected:
  ~BlockSource() = default;
};

/// Adjacent blocks between two markers, which have no size and are never free.
struct Span {
  Block bottom;
  Block top;
  std::uintptr_t region = 0;
};
using Spans = std::map<std::uintptr_t, Span>;  // by first address

/// Ranges that bring the nodes for a heap to hold them in. So only taking space out of a heap can
/// fail, and none is lost on the way. Ranges that touch are not merged.
class Bundle {
public:
  Bundle() noexcept = default;

  Bundle(const Range& range, BlockSource& source) {
    Spans::node_type node = make_node();
    Block* block = nullptr;
    source.take({&block, 1});
    insert(std::move(node), range, *block, source);
  }

  Bundle(Bundle&& other) noexcept { merge(std::move(other)); }
  Bundle& operator=(Bundle&&) = delete;
  ~Bundle() {
    while (!empty()) drop_last();
  }

  [[nodiscard]] bool empty() const noexcept { return spans_.empty(); }
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }

  [[nodiscard]] std::size_t largest() const noexcept {
    std::size_t size = 0;
    for_each([&](const Range& range) { size = std::max(size, range.size); });
    return size;
  }

  /// Leaves `other` empty.
  void merge(Bundle&& other) noexcept {
    if (other.empty()) return;
    if (spans_.size() < other.spans_.size()) spans_.swap(other.spans_);
    spans_.merge(other.spans_);
    GPUBUF_ASSERT(other.empty());
    bytes_ += std::exchange(other.bytes_, 0);
    source_ = other.source_;
  }

  /// The range with the highest address.
  [[nodiscard]] Range last() const noexcept { return range_of(*spans_.rbegin()); }

  void drop_last() noexcept {
    const auto entry = std::prev(spans_.end());
    bytes_ -= range_of(*entry).size;
    source_->give({&entry->second.bottom.above, 1});
    spans_.erase(entry);
  }

  template <std::invocable<const Range&> Visit>
  void for_each(Visit visit) const {
    for (const auto& entry : spans_) visit(range_of(entry));
  }

private:
  friend class Heap;

  static Range range_of(const Spans::value_type& entry) noexcept {
    return {entry.first, entry.second.top.address - entry.first, entry.second.region};
  }
  static Spans::node_type make_node() {
    Spans one;
    return one.extract(one.try_emplace(0).first);
  }

  void insert(Spans::node_type node, const Range& range, Block& block,
              BlockSource& source) noexcept {
    GPUBUF_ASSERT(range.size != 0 && (range.address | range.size) % granule == 0);
    node.key() = range.address;
    node.mapped().region = range.region;
    node.mapped().top.address = range.end();
    node.mapped().bottom.above = &block;
    spans_.insert(std::move(node));
    bytes_ += range.size;
    source_ = &source;
  }

  Spans spans_;  // each has its one block in bottom.above
  std::size_t bytes_ = 0;
  BlockSource* source_ = nullptr;
};

}  // namespace gpubuf::heap

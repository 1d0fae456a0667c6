#include "heap/bundle.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

namespace gpubuf::heap {

Bundle::Bundle(const Range& range, BlockSource& source) {
  Spans::node_type node = make_node();
  Block* block = nullptr;
  source.take({&block, 1});
  insert(std::move(node), range, *block, source);
}

Spans::node_type Bundle::make_node() {
  Spans one;
  return one.extract(one.try_emplace(0).first);
}

void Bundle::insert(Spans::node_type node, const Range& range, Block& block,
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

std::size_t Bundle::largest() const noexcept {
  std::size_t size = 0;
  for_each([&](const Range& range) { size = std::max(size, range.size); });
  return size;
}

void Bundle::merge(Bundle&& other) noexcept {
  if (other.empty()) return;
  if (spans_.size() < other.spans_.size()) spans_.swap(other.spans_);
  spans_.merge(other.spans_);
  GPUBUF_ASSERT(other.empty());
  bytes_ += std::exchange(other.bytes_, 0);
  source_ = other.source_;
}

void Bundle::drop_last() noexcept {
  const auto entry = std::prev(spans_.end());
  bytes_ -= range_of(*entry).size;
  source_->give({&entry->second.bottom.above, 1});
  spans_.erase(entry);
}

}  // namespace gpubuf::heap

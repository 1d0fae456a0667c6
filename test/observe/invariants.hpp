// What holds for every snapshot.
#pragma once

#include <algorithm>
#include <array>
#include <gpubuf/snapshot_data.hpp>
#include <string>
#include <utility>
#include <vector>

namespace gpubuf::test {

/// The first thing that is wrong with it, or an empty string.
inline std::string flaw_of(const Snapshot& now) {
  using Ranges = std::vector<std::pair<std::uintptr_t, std::size_t>>;
  const auto joined = [](Ranges ranges) {
    std::ranges::sort(ranges);
    Ranges result;
    for (const auto& [address, size] : ranges) {
      const bool touches = !result.empty() && result.back().first + result.back().second == address;
      touches ? void(result.back().second += size) : void(result.emplace_back(address, size));
    }
    return result;
  };

  Ranges pages;
  Ranges pieces;
  std::size_t reserved = 0;
  for (const Snapshot::Page& page : now.pages) {
    pages.emplace_back(page.address, page.size);
    reserved += page.size;
  }
  std::array<std::size_t, 4> by_state{};
  for (const Snapshot::FreeRange& range : now.free_ranges) {
    pieces.emplace_back(range.address, range.size);
    by_state.at(static_cast<std::size_t>(range.state)) += range.size;
  }
  std::size_t live = 0;
  std::vector<std::pair<std::size_t, std::size_t>> by_label(now.labels.size());
  for (const Snapshot::Block& block : now.blocks) {
    if (block.bytes == 0 || block.bytes > block.size) return "a block's bytes do not fit its size";
    pieces.emplace_back(block.address, block.size);
    (block.in_graph ? by_state[0] : live) += block.size;
    by_label.at(block.label).first += block.bytes;
    ++by_label.at(block.label).second;
  }
  if (joined(pages) != joined(pieces)) return "blocks and free ranges do not cover the pages";

  const Snapshot::Split& split = now.split;
  if (live != split.live_bytes || by_state != std::array{split.graph_bytes, split.waiting_bytes,
                                                         split.idle_bytes, split.stranded_bytes}) {
    return "the split is not that of the ranges";
  }
  std::pair<std::size_t, std::size_t> held;
  for (const Snapshot::Holder& holder : now.holders) {
    if (by_label.at(holder.label) != std::pair(holder.bytes, holder.blocks))
      return "a holder is not the sum of its blocks";
    held = {held.first + holder.bytes, held.second + holder.blocks};
  }
  if (held != std::pair(now.stats.live_bytes, now.stats.live_blocks) ||
      held.second != now.blocks.size() || (!now.asleep && reserved != now.stats.reserved_bytes)) {
    return "the parts do not add up to the statistics";
  }
  const bool is_sorted =
      std::ranges::is_sorted(now.holders, std::greater(), &Snapshot::Holder::bytes) &&
      std::ranges::is_sorted(now.pages, {}, &Snapshot::Page::address) &&
      std::ranges::is_sorted(now.blocks, {}, &Snapshot::Block::address) &&
      std::ranges::is_sorted(now.free_ranges, {}, &Snapshot::FreeRange::address);
  return is_sorted ? "" : "a list is out of order";
}

}  // namespace gpubuf::test

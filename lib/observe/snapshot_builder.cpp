#include "observe/snapshot_builder.hpp"

#include <algorithm>
#include <span>

namespace gpubuf::detail {
namespace {

using State = Snapshot::State;

template <class T>
std::uintptr_t end_of(const T& range) noexcept {
  return range.address + range.size;
}

template <class T>
std::size_t size_within(const T& range, const Snapshot::Page& page) noexcept {
  return std::min(end_of(range), end_of(page)) - std::max(range.address, page.address);
}

/// Of sorted ranges, drops those at the front that end by `address`.
template <class T>
void skip_to(std::span<T>& ranges, std::uintptr_t address) noexcept {
  while (!ranges.empty() && end_of(ranges.front()) <= address) ranges = ranges.subspan(1);
}

/// Covers a gap between blocks, in the states that were reported for it.
void cover_gap(std::uintptr_t from, std::uintptr_t to, std::span<Snapshot::FreeRange>& reported,
               std::vector<Snapshot::FreeRange>& into) {
  while (from < to) {
    skip_to(reported, from);
    const bool is_known = !reported.empty() && reported.front().address <= from;
    const std::uintptr_t next = reported.empty() ? to
                                : is_known       ? end_of(reported.front())
                                                 : reported.front().address;
    into.push_back(
        {from, std::min(next, to) - from, is_known ? reported.front().state : State::waiting});
    from = end_of(into.back());
  }
}

/// Strands the free ranges of one page if anything holds it, and charges that to its blocks.
void strand(const Snapshot::Page& page, std::span<const Snapshot::Block> blocks,
            std::span<Snapshot::FreeRange> ranges, std::vector<Snapshot::Holder>& holders) {
  const auto for_graphs = [](const auto& range) { return range.state == State::graph; };
  if (blocks.empty() && std::ranges::none_of(ranges, for_graphs)) return;
  std::size_t stranded = 0;
  for (Snapshot::FreeRange& range : ranges) {
    if (for_graphs(range)) continue;
    range.state = State::stranded;
    stranded += range.size;
  }
  std::size_t held = page.size - stranded;
  for (const Snapshot::Block& block : blocks) {
    const std::size_t size = size_within(block, page);
    const auto share = static_cast<std::size_t>(
        static_cast<double>(stranded) * (static_cast<double>(size) / static_cast<double>(held)));
    holders[block.label].stranded_bytes += share;
    stranded -= share;
    held -= size;
  }
}

void append_merged(const Snapshot::FreeRange& range, std::vector<Snapshot::FreeRange>& into) {
  if (!into.empty() && end_of(into.back()) == range.address && into.back().state == range.state) {
    into.back().size += range.size;
  } else {
    into.push_back(range);
  }
}

std::size_t& part_for(State state, Snapshot::Split& split) noexcept {
  return state == State::graph     ? split.graph_bytes
         : state == State::waiting ? split.waiting_bytes
         : state == State::idle    ? split.idle_bytes
                                   : split.stranded_bytes;
}

}  // namespace

Snapshot SnapshotBuilder::finish(const PoolStats& stats, bool asleep) && {
  snapshot_.asleep = asleep;
  std::ranges::sort(snapshot_.pages, {}, &Snapshot::Page::address);
  std::ranges::sort(snapshot_.blocks, {}, &Snapshot::Block::address);
  std::ranges::sort(reported_, {}, &Snapshot::FreeRange::address);
  name_labels_and_add_history();
  snapshot_.holders.resize(snapshot_.labels.size());  // by label, until sum_up
  mark_blocks_of_graphs();
  cover_pages();
  sum_up(stats);
  return std::move(snapshot_);
}

void SnapshotBuilder::name_labels_and_add_history() {
  std::vector<std::string>& names = snapshot_.labels;
  names.emplace_back();
  std::unordered_map<std::string, std::uint32_t> by_path;
  const auto index_of = [&](const LabelPath& path) -> std::uint32_t {
    if (!path) return 0;
    const auto [entry, is_new] =
        by_path.try_emplace(*path, static_cast<std::uint32_t>(names.size()));
    if (is_new) names.push_back(*path);
    return entry->second;
  };

  std::unordered_map<LabelId, std::uint32_t> by_id;
  for (Snapshot::Block& block : snapshot_.blocks) {
    const auto [entry, is_new] = by_id.try_emplace(block.label);
    if (is_new) entry->second = index_of(labels_.path(block.label));
    block.label = entry->second;
  }

  const PoolHistory::Events events = history_.events();
  snapshot_.dropped_events = events.dropped;
  for (const PoolHistory::Event& event : events.latest) {
    if (event.time > began_) break;
    snapshot_.history.push_back({std::chrono::nanoseconds(event.time - began_).count(),
                                 reinterpret_cast<std::uintptr_t>(event.data), event.bytes,
                                 reinterpret_cast<std::uintptr_t>(event.stream),
                                 index_of(event.label), event.is_free});
  }
}

void SnapshotBuilder::mark_blocks_of_graphs() {
  auto range = reported_.begin();
  std::uintptr_t covered_to = 0;
  for (Snapshot::Block& block : snapshot_.blocks) {
    for (; range != reported_.end() && range->address <= block.address; ++range) {
      if (range->state == State::graph) covered_to = std::max(covered_to, end_of(*range));
    }
    block.in_graph |= block.address < covered_to;
  }
}

void SnapshotBuilder::cover_pages() {
  std::span<const Snapshot::Block> blocks = snapshot_.blocks;
  std::span<Snapshot::FreeRange> reported = reported_;
  std::vector<Snapshot::FreeRange> ranges;
  for (const Snapshot::Page& page : snapshot_.pages) {
    skip_to(blocks, page.address);
    ranges.clear();
    std::size_t count = 0;
    std::uintptr_t reached = page.address;
    for (; count < blocks.size() && blocks[count].address < end_of(page); ++count) {
      GPUBUF_ASSERT(count == 0 || reached <= blocks[count].address);
      cover_gap(reached, blocks[count].address, reported, ranges);
      reached = end_of(blocks[count]);
    }
    cover_gap(reached, end_of(page), reported, ranges);
    strand(page, blocks.first(count), ranges, snapshot_.holders);
    for (const Snapshot::FreeRange& range : ranges) append_merged(range, snapshot_.free_ranges);
  }
}

void SnapshotBuilder::sum_up(const PoolStats& stats) {
  Snapshot::Split& split = snapshot_.split;
  PoolStats& now = snapshot_.stats = stats;
  now.live_bytes = 0;
  for (const Snapshot::Block& block : snapshot_.blocks) {
    (block.in_graph ? split.graph_bytes : split.live_bytes) += block.size;
    now.live_bytes += block.bytes;
    Snapshot::Holder& holder = snapshot_.holders[block.label];
    holder.label = block.label;
    holder.bytes += block.bytes;
    ++holder.blocks;
  }
  for (const Snapshot::FreeRange& range : snapshot_.free_ranges)
    part_for(range.state, split) += range.size;
  std::erase_if(snapshot_.holders, [](const auto& holder) { return holder.blocks == 0; });
  std::ranges::sort(snapshot_.holders, [](const auto& a, const auto& b) {
    return a.bytes != b.bytes ? a.bytes > b.bytes : a.label < b.label;
  });

  std::size_t in_pages = 0;
  for (const Snapshot::Page& page : snapshot_.pages) in_pages += page.size;
  GPUBUF_ASSERT(snapshot_.asleep || in_pages == split.live_bytes + split.graph_bytes +
                                                    split.waiting_bytes + split.idle_bytes +
                                                    split.stranded_bytes);
  if (!snapshot_.asleep) {
    now.reserved_bytes = in_pages;
    now.graph_bytes = split.graph_bytes;
  }
  now.live_blocks = snapshot_.blocks.size();
  now.allocations = std::max<std::uint64_t>(now.allocations, now.live_blocks);
  now.frees = now.allocations - now.live_blocks;
  now.peak_live_bytes = std::max(now.peak_live_bytes, now.live_bytes);
  now.peak_reserved_bytes = std::max(now.peak_reserved_bytes, now.reserved_bytes);
}

}  // namespace gpubuf::detail

#include "observe/findings.hpp"

#include <algorithm>
#include <numeric>
#include <span>
#include <tuple>
#include <unordered_map>

#include "base/assert.hpp"
#include "base/bytes.hpp"
#include "base/text.hpp"

namespace gpubuf::detail {
namespace {

constexpr std::size_t listed_name_bytes = 200;

std::string pattern_of(std::string_view label) {
  constexpr std::string_view digits = "0123456789";
  constexpr std::string_view letters =
      "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::string pattern;
  while (!label.empty()) {
    const std::string_view word =
        label.substr(0, std::max<std::size_t>(label.find_first_not_of(letters), 1));
    label.remove_prefix(word.size());
    const std::size_t digit = word.find_first_of(digits);
    if (digit == std::string_view::npos) {
      pattern += word;
      continue;
    }
    // "layer12" keeps its name; a hexadecimal id has none.
    if (word.find_first_not_of("abcdefABCDEF") < digit) pattern += word.substr(0, digit);
    pattern += '*';
  }
  return pattern;
}

// A part of the pool is worth a sentence from a quarter.
constexpr std::size_t notable_part = 4;

// In quotes, and fit for one line.
std::string name_of(const HolderGroup& group) {
  if (group.name.empty()) return "(no label)";
  const std::string name = in_quotes(shortened(group.name, listed_name_bytes));
  return group.labels > 1 ? formatted("{} ({} labels)", name, group.labels) : name;
}

std::string holder_line(const HolderGroup& group, std::string_view name) {
  std::string line = formatted("\n    {}: {} bytes ({}) in {}", name, group.bytes,
                               readable_size(group.bytes), counted(group.blocks, "block"));
  if (group.rounding > group.bytes / 4)
    line += formatted(", {} with rounding", readable_size(group.size()));
  return line;
}

/// What parts are measured against.
struct PoolSize {
  std::size_t bytes;

  [[nodiscard]] bool is_notable(std::size_t part) const noexcept {
    return part != 0 && part >= bytes / notable_part;
  }
  [[nodiscard]] bool is_filled_by(std::size_t part) const noexcept {
    return part != 0 && !is_notable(excess(bytes, part));
  }
  [[nodiscard]] std::size_t percent(std::size_t part) const noexcept {
    GPUBUF_ASSERT(bytes != 0);
    return (100 * part + bytes / 2) / bytes;
  }
};

// Empty if the pool is not fragmented.
std::string fragmentation(const Snapshot& snapshot, const std::vector<HolderGroup>& groups,
                          PoolSize pool) {
  const std::size_t stranded = snapshot.split.stranded_bytes;
  std::size_t largest_hole = 0;
  for (const Snapshot::FreeRange& range : snapshot.free_ranges) {
    if (range.state == Snapshot::State::stranded) largest_hole = std::max(largest_hole, range.size);
  }
  // The unused end of a pool's only page is not fragmentation.
  if (!pool.is_notable(stranded) || largest_hole > stranded / 2) return {};
  std::string text = formatted(
      "Fragmentation: {}% of the pool is free but stranded in partly used pages, in holes of at "
      "most {}.",
      pool.percent(stranded), readable_size(largest_hole));
  const auto most = std::ranges::max_element(groups, {}, &HolderGroup::stranded_bytes);
  if (most != groups.end() && most->stranded_bytes != 0) {
    text += formatted(" {} strands {} around its own {}: give it a separate pool.", name_of(*most),
                      readable_size(most->stranded_bytes), readable_size(most->bytes));
  }
  return text;
}

}  // namespace

HolderGroups group_holders(const Snapshot& snapshot) {
  std::vector<std::string> patterns;
  std::unordered_map<std::string, std::size_t> alike;
  for (const std::string& label : snapshot.labels)
    ++alike[patterns.emplace_back(pattern_of(label))];

  std::vector<HolderGroup> groups;
  std::vector<std::uint32_t> of_label;
  std::unordered_map<std::string_view, std::uint32_t> by_name;
  for (std::size_t label = 0; label < patterns.size(); ++label) {
    const std::string& name =
        alike[patterns[label]] > listed_holders ? patterns[label] : snapshot.labels[label];
    const auto [entry, is_new] =
        by_name.try_emplace(name, static_cast<std::uint32_t>(groups.size()));
    if (is_new) groups.push_back({name});
    of_label.push_back(entry->second);
  }
  for (const Snapshot::Holder& holder : snapshot.holders) {
    HolderGroup& group = groups[of_label.at(holder.label)];
    ++group.labels;
    group.bytes += holder.bytes;
    group.blocks += holder.blocks;
    group.stranded_bytes += holder.stranded_bytes;
  }
  for (const Snapshot::Block& block : snapshot.blocks)
    groups[of_label.at(block.label)].rounding += block.size - block.bytes;

  std::vector<std::uint32_t> order(groups.size());
  std::iota(order.begin(), order.end(), 0U);
  std::ranges::sort(order, [&](std::uint32_t a, std::uint32_t b) {
    return std::tuple(groups[a].size(), groups[a].bytes, b) >
           std::tuple(groups[b].size(), groups[b].bytes, a);
  });
  HolderGroups sorted;
  std::vector<std::uint32_t> places(groups.size());
  for (const std::uint32_t group : order) {
    places[group] = static_cast<std::uint32_t>(sorted.groups.size());
    sorted.groups.push_back(std::move(groups[group]));
  }
  for (const std::uint32_t group : of_label) sorted.of_label.push_back(places[group]);
  return sorted;
}

std::vector<std::string> findings(const Snapshot& snapshot, const HolderGroups& holders) {
  const Snapshot::Split& split = snapshot.split;
  const PoolSize pool{split.live_bytes + split.graph_bytes + split.waiting_bytes +
                      split.idle_bytes + split.stranded_bytes};
  const std::size_t refused = snapshot.refused_bytes;
  const bool is_too_large = refused > snapshot.stats.max_bytes;
  // Beside a request that is larger than they are, the live blocks are the lesser cause.
  const bool is_full = refused != 0 && refused <= split.live_bytes && !is_too_large &&
                       pool.is_filled_by(split.live_bytes);
  std::vector<std::string> found;
  if (is_too_large) {
    found.push_back(formatted("The request of {} is larger than the limit of {}.",
                              readable_size(refused), readable_size(snapshot.stats.max_bytes)));
  }
  if (is_full) {
    found.push_back(
        formatted("The pool is full: live blocks take {}% of it.", pool.percent(split.live_bytes)));
  }
  const std::string holes = fragmentation(snapshot, holders.groups, pool);
  if (!holes.empty()) found.push_back(holes);
  if (pool.is_notable(split.graph_bytes)) {
    found.push_back(formatted("Graphs hold {}% of the pool, until they are destroyed.",
                              pool.percent(split.graph_bytes)));
  }
  return found;
}

std::string why_it_does_not_fit(std::size_t request, std::size_t taken, std::size_t bound) {
  const std::size_t left = excess(bound, taken);
  if (request > left) return formatted("; with their rounding, its blocks take {} bytes", taken);
  // Some of a pool's last bytes always lie in holes, and that is not what has filled it.
  if (const PoolSize pool{bound}; pool.is_filled_by(taken)) {
    return formatted(
        "; the pool is {}% full, and minor fragmentation splits the {} bytes that are left",
        pool.percent(taken), left);
  }
  return formatted(
      "; it would fit but for fragmentation: {} bytes are unused, but not in one piece", left);
}

std::string summary(const Snapshot& snapshot) {
  const Snapshot::Split& split = snapshot.split;
  std::string text = formatted(
      "\n  {}: {} live, {} held by graphs, {} waiting for the GPU, {} idle, {} stranded in partly "
      "used pages",
      snapshot.asleep ? "asleep, with" : "reserved", readable_size(split.live_bytes),
      readable_size(split.graph_bytes), readable_size(split.waiting_bytes),
      readable_size(split.idle_bytes), readable_size(split.stranded_bytes));

  const HolderGroups holders = group_holders(snapshot);
  const std::span groups(holders.groups.begin(),
                         std::ranges::find(holders.groups, 0U, &HolderGroup::blocks));
  if (!groups.empty()) text += "\n  largest holders:";
  const std::size_t listed = std::min(groups.size(), listed_holders);
  for (const HolderGroup& group : groups.first(listed)) text += holder_line(group, name_of(group));
  HolderGroup rest;
  for (const HolderGroup& group : groups.subspan(listed)) {
    rest.labels += group.labels;
    rest.bytes += group.bytes;
    rest.rounding += group.rounding;
    rest.blocks += group.blocks;
  }
  if (rest.labels != 0) text += holder_line(rest, counted(rest.labels, "other label"));
  for (const std::string& finding : findings(snapshot, holders))
    text.append("\n  ").append(finding);
  return text;
}

}  // namespace gpubuf::detail

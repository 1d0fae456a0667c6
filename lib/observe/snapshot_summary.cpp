#include "observe/snapshot_summary.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <unordered_map>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "observe/user_text.hpp"

namespace gpubuf::detail {
namespace {

constexpr std::size_t listed_holders = 8;
constexpr std::size_t listed_name_bytes = 200;
// A finding is about a quarter of the pool, or more.
constexpr std::size_t notable_part = 4;
// With fewer blocks than this, a large holder is no sign of a leak.
constexpr std::size_t many_blocks = 16;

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

std::string readable(std::size_t bytes) {
  if (bytes < kib) return formatted("{} B", bytes);
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB"};
  std::size_t unit = 0;
  double amount = static_cast<double>(bytes) / kib;
  for (; amount >= kib && unit + 1 < units.size(); ++unit) amount /= kib;
  return formatted("{:.1f} {}", amount, units[unit]);
}

std::string counted(std::size_t count, std::string_view noun) {
  return formatted("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string name_of(const HolderGroup& group) {
  if (group.name.empty()) return "(no label)";
  const std::string name = in_quotes(shortened(group.name, listed_name_bytes));
  return group.labels > 1 ? formatted("{} ({} labels)", name, group.labels) : name;
}

std::string holder_line(const HolderGroup& group, std::string_view name) {
  return formatted("\n    {}: {} bytes ({}) in {}", name, group.bytes, readable(group.bytes),
                   counted(group.blocks, "block"));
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

  std::vector<std::uint32_t> order(groups.size());
  std::iota(order.begin(), order.end(), 0U);
  std::ranges::sort(order, [&](std::uint32_t a, std::uint32_t b) {
    return groups[a].bytes != groups[b].bytes ? groups[a].bytes > groups[b].bytes : a < b;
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

std::vector<std::string> findings(const Snapshot& snapshot,
                                  const std::vector<HolderGroup>& groups) {
  std::vector<std::string> found;
  const Snapshot::Split& split = snapshot.split;
  const std::size_t total = split.live_bytes + split.graph_bytes + split.waiting_bytes +
                            split.idle_bytes + split.stranded_bytes;
  const auto is_notable = [&](std::size_t bytes) {
    return total != 0 && bytes >= total / notable_part;
  };
  const auto percent = [&](std::size_t bytes) { return (100 * bytes + total / 2) / total; };

  // The unused end of a pool's only page is not fragmentation.
  std::size_t largest_hole = 0;
  for (const Snapshot::FreeRange& range : snapshot.free_ranges) {
    if (range.state == Snapshot::State::stranded) largest_hole = std::max(largest_hole, range.size);
  }
  if (is_notable(split.stranded_bytes) && largest_hole <= split.stranded_bytes / 2) {
    std::string text = formatted(
        "Fragmentation: {}% of the pool is free but stranded in partly used pages, in holes of at "
        "most {}.",
        percent(split.stranded_bytes), readable(largest_hole));
    const auto most = std::ranges::max_element(groups, {}, &HolderGroup::stranded_bytes);
    if (most != groups.end() && most->stranded_bytes != 0) {
      text += formatted(" {} strands {} with {} of its own: give it a separate pool.",
                        name_of(*most), readable(most->stranded_bytes), readable(most->bytes));
    }
    found.push_back(std::move(text));
  }
  if (is_notable(split.graph_bytes)) {
    found.push_back(formatted("Graphs hold {}% of the pool, until they are destroyed.",
                              percent(split.graph_bytes)));
  }
  for (const HolderGroup& group : groups) {
    if (!is_notable(group.bytes) ||
        group.bytes <= std::max(split.stranded_bytes, split.graph_bytes))
      break;
    if (group.blocks < many_blocks) continue;
    found.push_back(formatted(
        "{} holds {}% of the pool in {} blocks. If that is more than it should have at once, it "
        "leaks.",
        name_of(group), percent(group.bytes), group.blocks));
  }
  return found;
}

std::string summary(const Snapshot& snapshot) {
  const Snapshot::Split& split = snapshot.split;
  std::string text = formatted(
      "\n  {}: {} live, {} held by graphs, {} waiting for the GPU, {} idle, {} stranded in partly "
      "used pages",
      snapshot.asleep ? "asleep, with" : "reserved", readable(split.live_bytes),
      readable(split.graph_bytes), readable(split.waiting_bytes), readable(split.idle_bytes),
      readable(split.stranded_bytes));

  std::vector<HolderGroup> groups = group_holders(snapshot).groups;
  std::erase_if(groups, [](const HolderGroup& group) { return group.blocks == 0; });
  if (!groups.empty()) text += "\n  largest holders:";
  const std::size_t listed = std::min(groups.size(), listed_holders);
  for (const HolderGroup& group : std::span(groups).first(listed))
    text += holder_line(group, name_of(group));
  HolderGroup rest;
  for (const HolderGroup& group : std::span(groups).subspan(listed)) {
    rest.labels += group.labels;
    rest.bytes += group.bytes;
    rest.blocks += group.blocks;
  }
  if (rest.labels != 0) text += holder_line(rest, counted(rest.labels, "other label"));
  for (const std::string& finding : findings(snapshot, groups)) text.append("\n  ").append(finding);
  return text;
}

}  // namespace gpubuf::detail

#include "observe/holder_groups.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <unordered_map>

#include "base/text.hpp"
#include "base/user_text.hpp"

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

std::string name_of(const HolderGroup& group) {
  if (group.name.empty()) return "(no label)";
  const std::string name = in_quotes(shortened(group.name, listed_name_bytes));
  return group.labels > 1 ? formatted("{} ({} labels)", name, group.labels) : name;
}

}  // namespace gpubuf::detail

#include "observe/snapshot_summary.hpp"

#include <algorithm>
#include <span>

#include "base/text.hpp"
#include "observe/findings.hpp"
#include "observe/holder_groups.hpp"

namespace gpubuf::detail {
namespace {

std::string counted(std::size_t count, std::string_view noun) {
  return formatted("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string holder_line(const HolderGroup& group, std::string_view name) {
  std::string line = formatted("\n    {}: {} bytes ({}) in {}", name, group.bytes,
                               readable_size(group.bytes), counted(group.blocks, "block"));
  if (group.rounding > group.bytes / 4)
    line += formatted(", {} with rounding", readable_size(group.size()));
  return line;
}

}  // namespace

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

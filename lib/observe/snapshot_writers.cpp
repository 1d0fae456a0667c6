// A snapshot as JSON, and as a page that has the same JSON inside it.
#include <array>
#include <gpubuf/snapshot_data.hpp>
#include <snapshot_page.hpp>
#include <string_view>
#include <utility>

#include "base/text.hpp"
#include "observe/findings.hpp"

namespace gpubuf {

using namespace detail;

namespace {

/// One item a line, so that the text can be searched.
template <class T, std::invocable<const T&> Write>
void append_array(std::string& json, std::string_view key, const std::vector<T>& items,
                  Write write) {
  json += formatted("\"{}\": [", key);
  std::string_view before = "\n";
  for (const T& item : items) json.append(std::exchange(before, ",\n")).append(write(item));
  json += ']';
}

/// Rows are arrays, since a million objects would be mostly keys.
template <class T, std::invocable<const T&> Write>
void append_table(std::string& json, std::string_view key, std::string_view columns,
                  const std::vector<T>& rows, Write write) {
  json += formatted(",\n\"{}\": {{\"columns\": [{}], ", key, columns);
  append_array(json, "rows", rows, write);
  json += '}';
}

void append_totals(std::string& json, const Snapshot& snapshot) {
  const PoolStats& stats = snapshot.stats;
  const Snapshot::Split& split = snapshot.split;
  json +=
      formatted(R"("format": "gpubuf-snapshot", "version": {}, "device": {}, "asleep": {},)"
                "\n",
                snapshot_json_version,
                snapshot.device < 0 ? "null" : std::to_string(snapshot.device), snapshot.asleep);
  json += formatted(
      R"("stats": {{"live_bytes": {}, "peak_live_bytes": {}, "reserved_bytes": {}, )"
      R"("peak_reserved_bytes": {}, "live_blocks": {}, "allocations": {}, "frees": {}, )"
      R"("largest_free_block": {}, "max_bytes": {}, "graph_bytes": {}}},)"
      "\n",
      stats.live_bytes, stats.peak_live_bytes, stats.reserved_bytes, stats.peak_reserved_bytes,
      stats.live_blocks, stats.allocations, stats.frees, stats.largest_free_block,
      stats.max_bytes == unlimited ? "null" : std::to_string(stats.max_bytes), stats.graph_bytes);
  json += formatted(R"("split": {{"live_bytes": {}, "graph_bytes": {}, "waiting_bytes": {}, )"
                    R"("idle_bytes": {}, "stranded_bytes": {}}},)"
                    "\n",
                    split.live_bytes, split.graph_bytes, split.waiting_bytes, split.idle_bytes,
                    split.stranded_bytes);
}

void append_json(std::string& json, const Snapshot& snapshot) {
  static constexpr std::array state_names{"graph", "waiting", "idle", "stranded"};
  json += '{';
  append_totals(json, snapshot);
  append_array(json, "labels", snapshot.labels, in_quotes);
  json += ",\n";
  append_array(json, "holders", snapshot.holders, [](const Snapshot::Holder& holder) {
    return formatted(R"({{"label": {}, "bytes": {}, "blocks": {}, "stranded_bytes": {}}})",
                     holder.label, holder.bytes, holder.blocks, holder.stranded_bytes);
  });
  append_table(
      json, "pages", R"("address", "size")", snapshot.pages,
      [](const Snapshot::Page& page) { return formatted("[{},{}]", page.address, page.size); });
  append_table(json, "blocks", R"("address", "size", "bytes", "stream", "label", "in_graph")",
               snapshot.blocks, [](const Snapshot::Block& block) {
                 return formatted("[{},{},{},{},{},{}]", block.address, block.size, block.bytes,
                                  block.stream, block.label, block.in_graph);
               });
  append_table(json, "free_ranges", R"("address", "size", "state")", snapshot.free_ranges,
               [](const Snapshot::FreeRange& range) {
                 return formatted(R"([{},{},"{}"])", range.address, range.size,
                                  state_names.at(static_cast<std::size_t>(range.state)));
               });
  append_table(json, "history", R"("time_ns", "address", "bytes", "stream", "label", "is_free")",
               snapshot.history, [](const Snapshot::Event& event) {
                 return formatted("[{},{},{},{},{},{}]", event.time_ns, event.address, event.bytes,
                                  event.stream, event.label, event.is_free);
               });
  json += formatted(",\n\"dropped_events\": {}, \"refused_bytes\": {}}}\n", snapshot.dropped_events,
                    snapshot.refused_bytes);
}

}  // namespace

std::string to_json(const Snapshot& snapshot) {
  std::string json;
  append_json(json, snapshot);
  return json;
}

// No '<' gets past in_quotes, so nothing can end the script element that the data stands in.
std::string to_html(const Snapshot& snapshot) {
  const HolderGroups holders = group_holders(snapshot);
  std::string page = page_before_data;
  page += '{';
  append_array(page, "findings", findings(snapshot, holders), in_quotes);
  page += ",\n";
  append_array(page, "groups", holders.groups, [](const HolderGroup& group) {
    return formatted(R"({{"name":{},"labels":{},"bytes":{},"size":{},"blocks":{},"stranded":{}}})",
                     in_quotes(group.name), group.labels, group.bytes, group.size(), group.blocks,
                     group.stranded_bytes);
  });
  page += ",\n";
  append_array(page, "groupOfLabel", holders.of_label,
               [](std::uint32_t group) { return std::to_string(group); });
  page += ",\n\"snapshot\": ";
  append_json(page, snapshot);
  page += '}';
  page += page_after_data;
  return page;
}

}  // namespace gpubuf

#include "observe/debug_leaks.hpp"

#include <algorithm>
#include <vector>

#include "base/text.hpp"
#include "base/user_text.hpp"

namespace gpubuf::detail {

LabelPath label_of(const BlockEvent& allocated) {
  return allocated.label ? LabelReader().path(*allocated.label) : current_label_path();
}

std::string describe(const BlockEvent& block, const LabelPath& label) {
  const std::string place = block.device < 0 ? "host" : formatted("device {}", block.device);
  return formatted("{} bytes at {} ({}, {}){}", block.bytes, block.data, block.source, place,
                   label ? " for " + in_quotes(*label) : "");
}

void LeakList::allocated(const BlockEvent& block) {
  live_.insert_or_assign(block.data, Entry{++allocations_, block, label_of(block)});
}

void LeakList::freed(const BlockEvent& block) { live_.erase(block.data); }

std::string LeakList::text() const {
  if (live_.empty()) return {};
  std::vector<Entry> entries;
  std::size_t bytes = 0;
  for (const auto& [data, entry] : live_) {
    entries.push_back(entry);
    bytes += entry.block.bytes;
  }
  std::ranges::sort(entries, {}, &Entry::number);

  std::string text = formatted("gpubuf: {} bytes still live in {} block{}\n", bytes, entries.size(),
                               entries.size() == 1 ? "" : "s");
  for (const Entry& entry : entries) {
    text += formatted("  allocation {}: {}\n", entry.number, describe(entry.block, entry.label));
  }
  return text;
}

}  // namespace gpubuf::detail

#include "sim/memory/race_history.hpp"

namespace gpubuf::sim::detail {

void note_use(std::vector<Use>& uses, Use use) {
  if (!uses.empty() && uses.back().stamp.slot == use.stamp.slot) {
    uses.back() = use;
    return;
  }
  // Sweeping only when the vector is full keeps this constant on average. A timeline may be in
  // it twice meanwhile, which does no harm.
  if (uses.size() == uses.capacity()) {
    std::map<Slot, Use> latest;
    for (const Use& old : uses) {
      if (!is_known(old.stamp)) latest[old.stamp.slot] = old;
    }
    uses.clear();
    uses.reserve(2 * latest.size() + 4);
    for (const auto& [slot, old] : latest) uses.push_back(old);
  }
  uses.push_back(use);
}

auto RaceHistory::split_at(std::size_t offset) -> std::map<std::size_t, Segment>::iterator {
  const auto next = segments_.upper_bound(offset);
  if (next == segments_.begin()) return segments_.try_emplace(next, offset);
  return segments_.try_emplace(next, offset, std::prev(next)->second);
}

std::optional<Use> RaceHistory::note(std::size_t offset, std::size_t bytes, bool write,
                                     const Marker& at, const char* name) {
  const auto first = split_at(offset);
  const auto last = split_at(offset + bytes);
  const Use use{at.last, name};
  std::optional<Use> rival;
  for (auto entry = first; entry != last; ++entry) {
    Segment& segment = entry->second;
    if (!at.is_after(segment.write.stamp)) rival = segment.write;
    if (!write) {
      note_use(segment.reads, use);
      continue;
    }
    for (const Use& read : segment.reads) {
      if (!at.is_after(read.stamp)) rival = read;
    }
  }
  if (write) {
    first->second = {use, {}};
    segments_.erase(std::next(first), last);
  }
  return rival;
}

}  // namespace gpubuf::sim::detail

#include "sim/clock.hpp"

#include <algorithm>

namespace gpubuf::sim::detail {

bool Clock::covers(Stamp stamp) const {
  const auto entry = std::ranges::lower_bound(stamps_, stamp.slot, {}, &Stamp::slot);
  return entry != stamps_.end() && entry->slot == stamp.slot && entry->tick >= stamp.tick;
}

void Clock::raise(Stamp stamp) {
  const auto entry = std::ranges::lower_bound(stamps_, stamp.slot, {}, &Stamp::slot);
  if (entry != stamps_.end() && entry->slot == stamp.slot) {
    entry->tick = std::max(entry->tick, stamp.tick);
  } else {
    stamps_.insert(entry, stamp);
  }
}

void Clock::merge(const Clock& other) {
  std::vector<Stamp> merged;
  merged.reserve(stamps_.size() + other.stamps_.size() + 1);
  auto mine = stamps_.begin();
  for (Stamp theirs : other.stamps_) {
    for (; mine != stamps_.end() && mine->slot <= theirs.slot; ++mine) {
      if (mine->slot == theirs.slot) {
        theirs.tick = std::max(theirs.tick, mine->tick);
      } else {
        merged.push_back(*mine);
      }
    }
    merged.push_back(theirs);
  }
  merged.insert(merged.end(), mine, stamps_.end());
  stamps_ = std::move(merged);
}

void Clock::forget_known() { std::erase_if(stamps_, is_known); }

bool Marker::is_after(Stamp stamp) const {
  return (stamp.slot == last.slot && stamp.tick <= last.tick) || is_known(stamp) ||
         (before && before->covers(stamp));
}

void learn(const Marker& marker) {
  if (is_known(marker.last)) return;
  learn(marker.last);
  if (!marker.before) return;
  for (const Stamp stamp : marker.before->stamps()) learn(stamp);
}

}  // namespace gpubuf::sim::detail

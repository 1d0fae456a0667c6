// Who last wrote and read each byte of an allocation, for set_race_detection.
#pragma once

#include <map>
#include <optional>

#include "sim/clock.hpp"

namespace gpubuf::sim::detail {

class RaceHistory {
public:
  // Notes an access by the operation at `at`, and returns an earlier one that races with it.
  std::optional<Use> note(std::size_t offset, std::size_t bytes, bool write, const Marker& at,
                          const char* name);

private:
  struct Segment {
    Use write;
    std::vector<Use> reads;  // since that write
  };

  std::map<std::size_t, Segment>::iterator split_at(std::size_t offset);

  std::map<std::size_t, Segment> segments_;  // each reaches up to the next
};

// Replaces the timeline's earlier use, and drops those that the host knows to be over.
void note_use(std::vector<Use>& uses, Use use);

}  // namespace gpubuf::sim::detail

// Happens-before, as vector clocks. What the host knows precedes all that is queued from then on,
// so a clock leaves it out and holds only the work that is still in flight.
#pragma once

#include "sim/scheduler.hpp"

namespace gpubuf::sim::detail {

class Clock {
public:
  bool covers(Stamp stamp) const;
  void raise(Stamp stamp);
  void merge(const Clock& other);
  void forget_known();

  const std::vector<Stamp>& stamps() const { return stamps_; }

private:
  std::vector<Stamp> stamps_;  // sorted by slot, one for each
};

// A place in a stream. The clock is shared, as it changes only when the stream waits for another.
struct Marker {
  Stamp last;
  std::shared_ptr<const Clock> before;

  // A default marker stands for the host: it comes after what is known, and nothing else.
  bool is_after(Stamp stamp) const;
};

void learn(const Marker& marker);

// One operation's access, with a name for messages.
struct Use {
  Stamp stamp;
  const char* name = "";
};

}  // namespace gpubuf::sim::detail

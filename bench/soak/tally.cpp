#include "soak/tally.hpp"

namespace bench::soak {

void Tally::add_step() {
  const std::lock_guard lock(mutex_);
  ++totals_.steps;
}

void Tally::add_allocation(const char* memory, std::size_t bytes, double seconds) {
  const std::lock_guard lock(mutex_);
  ++totals_.allocations;
  if (seconds <= totals_.longest_wait) return;
  totals_.longest_wait = seconds;
  totals_.longest_request = std::to_string(bytes) + " bytes of " + memory + " memory";
}

void Tally::add_failure(const std::string& kind, const std::string& message) {
  const std::lock_guard lock(mutex_);
  Failure& failure = totals_.failures[kind];
  if (failure.count++ == 0) failure.first_message = message;
}

Tally::Totals Tally::totals() const {
  const std::lock_guard lock(mutex_);
  return totals_;
}

}  // namespace bench::soak

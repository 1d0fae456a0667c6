// What the workers have seen, gathered from all threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace bench::soak {

class Tally {
public:
  struct Failure {
    std::uint64_t count = 0;
    std::string first_message;
  };
  struct Totals {
    std::uint64_t steps = 0;
    std::uint64_t allocations = 0;
    double longest_wait = 0;  ///< in seconds
    std::string longest_request;
    std::map<std::string, Failure> failures;  ///< by kind
  };

  void add_step();
  void add_allocation(const char* memory, std::size_t bytes, double seconds);
  void add_failure(const std::string& kind, const std::string& message);

  [[nodiscard]] Totals totals() const;

private:
  mutable std::mutex mutex_;
  Totals totals_;
};

}  // namespace bench::soak

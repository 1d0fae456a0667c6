// What a run finds. Times are seconds for one operation.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace bench {

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;
inline constexpr std::size_t gib = 1024 * mib;

struct Result {
  std::string contender;
  std::string error{};  ///< if not empty, nothing below was measured
  std::size_t samples = 0;
  double median = 0;
  double lower_quartile = 0;
  double upper_quartile = 0;
  std::optional<double> p99{};
  std::optional<double> cpu{};
  std::optional<double> reserved_over_live{};
  std::optional<double> host_bytes{};     ///< by which the process's resident memory grew
  std::optional<double> address_bytes{};  ///< by which its address space grew
  std::optional<double> out_of_memory{};  ///< requests that were refused although they fit
};

struct Row {
  std::string name;
  std::size_t bytes = 0;  ///< moved by one operation
  std::vector<Result> results{};
  std::string error{};  ///< if not empty, the row could not be set up
};

struct Machine {
  std::string card;
  std::string driver;
  std::string cuda_driver;
  std::string cuda_runtime;
  std::string gpubuf;
  unsigned cores = 0;
};

}  // namespace bench

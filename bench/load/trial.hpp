// A trial runs one shape of load once, from a new pool, and is one sample of its row.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <gpubuf/gpubuf.hpp>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "allocators/pool.hpp"
#include "harness/measure.hpp"
#include "support/cuda.hpp"
#include "support/spin.hpp"

namespace bench::load {

using namespace std::chrono_literals;

/// A trial whose memory runs away stops here, and reports what it has seen.
inline constexpr std::size_t runaway_bytes = 4 * gib;

/// The figures mean what they do in a Result.
struct Outcome {
  double seconds = 0;
  std::optional<double> cpu{};
  std::optional<double> reserved_over_live{};
  std::optional<double> host_bytes{};
  std::optional<double> address_bytes{};
  std::optional<double> out_of_memory{};
};

struct Trial {
  std::string contender;
  std::function<Outcome()> run;
};

struct PoolKind {
  const char* name;
  std::unique_ptr<Pool> (*make)(std::size_t limit);
};

inline constexpr PoolKind our_pool{"gpubuf", make_gpubuf_pool};
inline constexpr PoolKind driver_pool{"driver pool", make_driver_device_pool};

/// `ours`, the driver's, and the peers that were found.
[[nodiscard]] std::vector<PoolKind> device_pools(const PoolKind& ours = our_pool);
[[nodiscard]] std::vector<PoolKind> pinned_pools();

[[nodiscard]] std::vector<Trial> on_each(const std::vector<PoolKind>& kinds,
                                         const std::function<Outcome(const PoolKind&)>& shape);

/// "NAME 1x" with `count`, and "NAME 10x" with ten times that.
[[nodiscard]] std::vector<Trial> at_two_counts(const std::string& name, std::size_t count,
                                               const std::function<Outcome(std::size_t)>& shape);
[[nodiscard]] std::vector<Trial> at_two_counts(
    const std::vector<PoolKind>& kinds, std::size_t count,
    const std::function<Outcome(const PoolKind&, std::size_t)>& shape);

/// A result has the median of its trials' times, and the worst of each other figure.
[[nodiscard]] std::vector<Result> compare(const std::vector<Trial>& trials, std::size_t rounds);

/// Waits for the device, and for the memory of dead pools to go back.
void wait_until_quiet();

[[nodiscard]] std::vector<gpubuf::Stream> create_streams(std::size_t count);

[[nodiscard]] inline double ratio(std::size_t part, std::size_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

[[nodiscard]] inline double seconds_each(double start, std::size_t operations) {
  return (now() - start) / static_cast<double>(operations);
}

}  // namespace bench::load

// Mixed work on many threads at tight limits; bench/README.md says what is checked.
#include <fmt/format.h>
#include <malloc.h>

#include <charconv>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <future>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <thread>
#include <vector>

#include "harness/measure.hpp"
#include "soak/worker.hpp"
#include "support/cuda.hpp"
#include "support/footprint.hpp"

namespace bench::soak {
namespace {

constexpr unsigned default_seconds = 30;
/// A run that is this much over its time hangs.
constexpr std::chrono::seconds overtime{60};
/// The simulator gives no timing, so there only a run this long is held to the next two bounds.
constexpr unsigned long_run_seconds = 30;
/// Workers queue milliseconds of work, so a wait this long is starvation and not a queue.
constexpr double longest_wait_seconds = 2;
constexpr double most_host_growth = 32 * mib;

void run_workers(std::deque<Worker>& workers, double seconds) {
  std::vector<std::future<void>> threads;
  for (Worker& worker : workers) {
    threads.push_back(std::async(std::launch::async, &Worker::run_until, &worker, now() + seconds));
  }
  for (std::future<void>& thread : threads) thread.get();
}

/// Leaves out what the pools and the staging memory hold, which their limits bound.
double host_bytes_at_rest(const Shared& shared) {
  synchronize_device();
  gpubuf::drain();
  shared.device_pool.trim();
  shared.pinned_pool.trim();
  const std::size_t pinned =
      gpubuf::staging_stats().reserved_bytes + shared.pinned_pool.stats().reserved_bytes;
  return host_bytes_in_use() - static_cast<double>(pinned);
}

/// Returns how much host memory grew after the warm-up.
double work(Shared& shared, double seconds) {
  std::deque<Worker> workers;
  for (unsigned i = 0; i < worker_count; ++i) workers.emplace_back(shared, i);
  run_workers(workers, seconds / 3);
  const double warm = host_bytes_at_rest(shared);
  run_workers(workers, seconds * 2 / 3);
  return host_bytes_at_rest(shared) - warm;
}

void check_leftovers(Shared& shared) {
  const auto live_bytes = [&] {
    gpubuf::drain();
    return shared.device_pool.stats().live_bytes + shared.pinned_pool.stats().live_bytes;
  };
  // CUDA reports the end of a graph a little late.
  for (const double deadline = now() + 2; live_bytes() != 0 && now() < deadline;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  if (const std::size_t bytes = live_bytes(); bytes != 0 || shared.foreign_owners != 0) {
    shared.tally.add_failure("a leak", fmt::format("{} bytes and {} foreign owners are still live",
                                                   bytes, shared.foreign_owners.load()));
  }
  synchronize_device();
  if (const std::uint64_t words = wrong_device_words(); words != 0) {
    shared.tally.add_failure("wrong data on the device", fmt::format("{} words", words));
  }
}

void check_peak(Tally& tally, const char* pool, const gpubuf::PoolStats& stats) {
  fmt::print("{} pool: reserved at most {} of {} MiB\n", pool, stats.peak_reserved_bytes / mib,
             stats.max_bytes / mib);
  if (stats.peak_reserved_bytes > stats.max_bytes) tally.add_failure("a limit was passed", pool);
}

void run_and_check(Shared& shared, unsigned seconds) {
  const double growth = work(shared, seconds);
  check_leftovers(shared);
  const Tally::Totals totals = shared.tally.totals();
  fmt::print("{} steps and {} allocations on {} threads in {} s, on the {}\n", totals.steps,
             totals.allocations, worker_count, seconds,
             shared.runtime.simulated ? "simulator" : "GPU");
  check_peak(shared.tally, "device", shared.device_pool.stats());
  check_peak(shared.tally, "pinned", shared.pinned_pool.stats());

  const bool is_judged = !shared.runtime.simulated || seconds >= long_run_seconds;
  const char* const remark = is_judged ? "" : " (not judged)";
  fmt::print("longest wait: {:.1f} ms, for {}{}\n", totals.longest_wait * 1e3,
             totals.longest_request, remark);
  fmt::print("host memory after the warm-up: {:+.1f} MiB{}\n", growth / mib, remark);
  if (is_judged && totals.longest_wait > longest_wait_seconds) {
    shared.tally.add_failure("a long wait", fmt::format("over {} s", longest_wait_seconds));
  }
  if (is_judged && growth > most_host_growth) {
    shared.tally.add_failure("host memory grew",
                             fmt::format("by over {} MiB", most_host_growth / mib));
  }
}

/// Returns whether there is none.
bool print_failures(const Tally& tally) {
  const auto failures = tally.totals().failures;
  for (const auto& [kind, failure] : failures) {
    fmt::print("FAILED, {} times: {}: {}\n", failure.count, kind, failure.first_message);
  }
  if (failures.empty()) fmt::print("passed\n");
  std::fflush(stdout);
  return failures.empty();
}

int soak(unsigned seconds) {
  // Left to adapt this, malloc keeps many unused MiB for each thread, which would pass for growth.
  mallopt(M_MMAP_THRESHOLD, 128 * kib);
  Shared shared;
  gpubuf::set_error_handler([&](const std::exception& error) {
    shared.tally.add_failure("an error in the background", error.what());
  });
  auto run = std::async(std::launch::async, run_and_check, std::ref(shared), seconds);
  try {
    if (run.wait_for(std::chrono::seconds(seconds) + overtime) == std::future_status::timeout) {
      throw std::runtime_error("it hangs");
    }
    run.get();
  } catch (const std::exception& error) {
    shared.tally.add_failure("the run did not end", error.what());
  }
  // After a failure, threads may be stuck, and pending releases may still point to `shared`.
  if (!print_failures(shared.tally)) std::_Exit(1);
  gpubuf::set_error_handler({});
  return 0;
}

std::optional<unsigned> parse_seconds(std::string_view text) {
  unsigned seconds = 0;
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, seconds);
  if (error != std::errc() || stop != end || seconds == 0) return {};
  return seconds;
}

}  // namespace
}  // namespace bench::soak

int main(int argc, char** argv) {
  using namespace bench::soak;
  const auto seconds = argc > 1 ? parse_seconds(argv[1]) : default_seconds;
  if (argc > 2 || !seconds) {
    fmt::print(stderr, "usage: gpubuf-soak [SECONDS], a whole number above 0; {} by default\n",
               default_seconds);
    return 2;
  }
  try {
    return soak(*seconds);
  } catch (const std::exception& error) {
    fmt::print(stderr, "gpubuf-soak: {}\n", error.what());
    return 1;
  }
}

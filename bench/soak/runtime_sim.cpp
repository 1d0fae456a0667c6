#include <algorithm>
#include <atomic>
#include <gpubuf/sim.hpp>

#include "harness/results.hpp"
#include "soak/runtime.hpp"
#include "support/cuda.hpp"
#include "support/spin.hpp"

namespace bench {

namespace sim = gpubuf::sim;

// The simulator has no clock, and leaves work queued for as long as it may in any case.
void launch_spin(cudaStream_t stream, std::chrono::nanoseconds, const int*) {
  check(sim::launch(stream, "spin", {}, [] {}), "launching the spin kernel");
}

namespace soak {
namespace {

std::atomic<std::uint64_t> wrong_words = 0;

}  // namespace

// Race detection sees a block that is reused too early, even where the data happens to be right.
Runtime start_runtime() {
  sim::set_race_detection(true);
  return {true, 512 * mib, 128 * mib, 4096};
}

void launch_check(const Word* words, std::size_t count, Word tag, cudaStream_t stream) {
  const auto body = [=] {
    const auto* const seen = static_cast<const Word*>(sim::host_address(words));
    wrong_words += count - static_cast<std::size_t>(std::count(seen, seen + count, tag));
  };
  check(sim::launch(stream, "check", {sim::reads(words, count * sizeof(Word))}, body),
        "launching the check");
}

std::uint64_t wrong_device_words() { return wrong_words; }

}  // namespace soak
}  // namespace bench

// Whether the library's own threads use CUDA, which they must not during a cudaDeviceReset.
#pragma once

#include <chrono>
#include <concepts>
#include <cstdint>
#include <gpubuf/sim.hpp>
#include <thread>

namespace gpubuf::test {

/// While `action` runs, and for long enough afterwards that a deferred job would have run.
template <std::invocable Action>
std::uint64_t calls_on_other_threads(Action action) {
  const auto so_far = [] { return sim::call_count() - sim::this_thread_call_count(); };
  const std::uint64_t before = so_far();
  action();
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  return so_far() - before;
}

}  // namespace gpubuf::test

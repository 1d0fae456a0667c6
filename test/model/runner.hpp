// Runs random programs until enough have passed.
//
//   GPUBUF_MODEL_SEED      the first seed; given alone, only that program runs
//   GPUBUF_MODEL_PROGRAMS  how many to run, with one seed after another
//   GPUBUF_MODEL_SECONDS   how long to run; with both, whichever ends first
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace gpubuf::test::model {

struct Run {
  int devices = 1;
  unsigned threads = 1;  ///< programs that run at once
  std::uint64_t quick_programs = 0;
  std::function<void(std::uint64_t seed)> before_program = [](std::uint64_t) {};
};

/// Describes the first failure, with its seed. Empty if there was none.
std::string run_programs(const Run& run);

}  // namespace gpubuf::test::model

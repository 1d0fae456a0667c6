// For cases that change the simulated machine, or need the library as a program first finds it.
#pragma once

/// First in a test case: runs the rest of it in a new process.
#define RUN_ALONE() \
  if (gpubuf::test::ran_in_new_process()) return

namespace gpubuf::test {

/// False in that process.
bool ran_in_new_process();

}  // namespace gpubuf::test

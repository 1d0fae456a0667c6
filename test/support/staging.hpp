// Staging options for the length of one test.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <gpubuf/drain.hpp>
#include <gpubuf/staging.hpp>

#include "base/system.hpp"

namespace gpubuf::test {

/// For a test that needs its copies to be staged.
inline void skip_without_workers() {
  if (detail::CpuMask::of_this_thread().usable_cpus() == 1)
    SKIP("with one CPU, copies are not staged");
}

/// Starts with no staging memory, so that staging_stats().reserved_bytes is what the test caused.
class FreshStaging {
public:
  explicit FreshStaging(const StagingOptions& options = {}) {
    set_staging_options({.enabled = false});
    drain();
    set_staging_options(options);
  }
  FreshStaging(const FreshStaging&) = delete;
  FreshStaging& operator=(const FreshStaging&) = delete;
  ~FreshStaging() { set_staging_options(previous_); }

private:
  StagingOptions previous_ = staging_options();
};

}  // namespace gpubuf::test

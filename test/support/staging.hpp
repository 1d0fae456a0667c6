// Staging options for the length of one test.
#pragma once

#include <gpubuf/drain.hpp>
#include <gpubuf/staging.hpp>

namespace gpubuf::test {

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

#include "staging/staging_memory.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <deque>

#include "staging/ring_shape.hpp"
#include "support/staging.hpp"

namespace gpubuf::detail {
namespace {

TEST_CASE("a long ring is to be had, however many short ones were in use before") {
  const std::size_t regions = GENERATE(3U, 4U, 5U, 8U);
  const test::FreshStaging staging({.max_bytes = regions * staging_region});
  for (std::size_t at_once = 1; at_once <= regions; ++at_once) {
    CAPTURE(regions, at_once);
    std::deque<StagingBlock> rings;
    while (rings.size() < at_once) REQUIRE(rings.emplace_back(staging_region, Context::current()));
    if (at_once + 2 <= regions) CHECK(staging_stats().reserved_bytes == at_once * staging_region);
  }
  CHECK(StagingBlock(2 * staging_region, Context::current()));
}

TEST_CASE("the first short ring pins one region, even if the limit is two") {
  const test::FreshStaging staging({.max_bytes = 2 * staging_region});
  CHECK(StagingBlock(mib, Context::current()));
  CHECK(staging_stats().reserved_bytes == staging_region);
}

}  // namespace
}  // namespace gpubuf::detail

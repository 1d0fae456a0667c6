#include "harness/targets.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "harness/table.hpp"

using namespace bench;
using Catch::Matchers::ContainsSubstring;

namespace {

Result took(const char* contender, double seconds, std::optional<double> memory = {}) {
  return {.contender = contender, .median = seconds, .reserved_over_live = memory};
}

}  // namespace

TEST_CASE("a speed-up is a floor and a cost is a ceiling") {
  const auto verdicts = judge(
      {{"policy/4KiB",
        0,
        {took("gpubuf Pooled", 1), took("gpubuf MallocAsync", 5), took("cudaMallocAsync", 4)}}});
  REQUIRE(verdicts.size() == 2);
  CHECK((verdicts[0].ratio == 4 && verdicts[0].met));
  CHECK((verdicts[1].ratio == 1.25 && !verdicts[1].met));
  CHECK_THAT(table_targets(verdicts),
             ContainsSubstring("1 of 2 met") && ContainsSubstring("MISSED   1.25 <= 1.15"));
}

TEST_CASE("the fastest peer is neither one of ours nor one that failed") {
  const auto verdicts = judge({{"alloc/trace/t",
                                0,
                                {took("gpubuf", 2, 1.5),
                                 took("gpubuf raw", 1),
                                 {"CUB", "no memory"},
                                 took("RMM pool", 3),
                                 took("PyTorch expandable", 9, 1.25)}}});
  REQUIRE(verdicts.size() == 2);
  CHECK(verdicts[0].comparison == "gpubuf vs RMM pool");
  CHECK(verdicts[0].met);
  CHECK((verdicts[1].ratio == 1.2 && !verdicts[1].met));
}

TEST_CASE("parity allows half a microsecond, and is reported by its worst miss") {
  const auto row = [](const char* name, double ours, double theirs) {
    return Row{name, 4, {took("gpubuf pinned", ours), took("cudaMemcpy pinned", theirs)}};
  };
  const auto verdicts = judge({row("transfer/1-core/up/cold/4B", 1.4e-6, 1e-6),
                               row("transfer/2-cores/up/hot/2MiB", 110e-6, 100e-6),
                               row("transfer/1-core/up/hot/2MiB", 101e-6, 100e-6)});
  REQUIRE(verdicts.size() == 1);
  CHECK(verdicts[0].row == "transfer/2-cores/up/hot/2MiB");
  CHECK((!verdicts[0].met && verdicts[0].rows == 3 && verdicts[0].rows_missed == 1));
}

TEST_CASE("growth has a target in one step, and another in many") {
  const std::vector results{took("gpubuf", 2), took("driver pool", 1)};
  CHECK(judge({{"alloc/grow/1x1GiB", 0, results}}).size() == 1);
  CHECK(judge({{"alloc/grow/256x4MiB", 0, results}}).size() == 1);
}

TEST_CASE("a ceiling with no rival is in its quantity's unit") {
  const auto verdicts = judge({{"load/starvation/device",
                                0,
                                {{.contender = "gpubuf", .median = 0.05, .out_of_memory = 1}}}});
  REQUIRE(verdicts.size() == 2);
  CHECK((verdicts[0].ratio == 1 && !verdicts[0].met));
  CHECK(verdicts[1].comparison == "time: gpubuf vs 1 ms");
  CHECK((verdicts[1].ratio == 50 && verdicts[1].met));
}

TEST_CASE("a request that starves misses its targets") {
  const auto verdicts = judge({{"load/starvation/pinned", 0, {{"gpubuf", "starved"}}}});
  REQUIRE(verdicts.size() == 2);
  CHECK((!verdicts[0].met && !verdicts[1].met));
}

TEST_CASE("flat is at most twice the cost at ten times the count") {
  const auto is_flat = [](double seconds) {
    const auto verdicts =
        judge({{"load/cost/graphs", 0, {took("gpubuf 1x", 1), took("gpubuf 10x", seconds)}}});
    REQUIRE(verdicts.size() == 1);
    return verdicts[0].met;
  };
  CHECK(is_flat(2));
  CHECK_FALSE(is_flat(2.1));
}

TEST_CASE("a little growth beside none is flat, and much is not") {
  const auto is_flat = [](double bytes) {
    const std::vector<Result> results{{.contender = "gpubuf 1x", .host_bytes = 0},
                                      {.contender = "gpubuf 10x", .host_bytes = bytes}};
    return judge({{"load/history/uploads", 0, results}}).at(0).met;
  };
  CHECK(is_flat(mib));
  CHECK_FALSE(is_flat(9 * mib));
}

TEST_CASE("a target with a failed side is missed, and one with an absent side is left out") {
  CHECK(judge({{"pinned/cold/1GiB", 0, {took("gpubuf", 1)}}}).empty());
  const auto verdicts =
      judge({{"pinned/cold/1GiB", 0, {{"gpubuf", "no memory"}, took("cudaMallocHost", 1)}}});
  REQUIRE(verdicts.size() == 1);
  CHECK((!verdicts[0].ratio && !verdicts[0].met));
}

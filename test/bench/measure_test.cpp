// The contenders here make their times up, so nothing depends on a clock.
#include "harness/measure.hpp"

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <stdexcept>
#include <utility>

using namespace bench;
using Catch::Approx;

TEST_CASE("contenders take turns, and each round starts with the next one") {
  std::string order;
  const auto contender = [&](const char* name) {
    return Contender{name, [&order, name](std::size_t) {
                       order += name;
                       return Timing{1};
                     }};
  };
  const auto results = measure({contender("a"), contender("b")}, {.warm_up = 1, .rounds = 9});
  CHECK(order ==
        "ab"
        "ab"
        "ba"
        "ab");
  CHECK(results[1].samples == 3);  // the least, since the budget is spent
}

TEST_CASE("a slow first call neither counts nor keeps the samples short") {
  std::size_t last_count = 0;
  const auto sample = [&](std::size_t count) {
    const bool first = std::exchange(last_count, count) == 0;
    return Timing{first ? 1 : 1e-7 * static_cast<double>(count)};
  };
  const Result result = measure({{"a", sample}})[0];
  CHECK(result.upper_quartile == Approx(1e-7));
  CHECK(last_count >= 7500);
}

TEST_CASE("a contender that throws is reported, and the others go on") {
  const auto fine = [](std::size_t) { return Timing{2}; };
  const auto fail = [] { throw std::runtime_error("wrong bytes\nand a backtrace"); };
  const auto results = measure({{"bad", fine, fail}, {"good", fine}});
  CHECK(results[0].error == "wrong bytes");
  CHECK(results[0].samples == 0);
  CHECK(results[1].median == 2);
}

TEST_CASE("a quantile lies between its neighbours") {
  CHECK(quantile({4, 1, 3, 2}, 0.5) == 2.5);
  CHECK(quantile({4, 1, 3, 2}, 1) == 4);
  CHECK(quantile({7}, 0.99) == 7);
}

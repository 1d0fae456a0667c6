#include "harness/json.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

using namespace bench;
using Catch::Matchers::ContainsSubstring;

TEST_CASE("the JSON is version 1, field for field") {
  const Machine machine{"Card", "1.2", "13.0", "12.2", "0.1.0", 4};
  const Row row{"pinned/cold/1GiB",
                8,
                {{"gpubuf", "", 3, 2e-7, 1e-7, 3e-7, 0.5, {}, 1.25}, {"cudaMallocHost", "no"}}};
  CHECK(to_json(machine, {row}) ==
        R"({"format": "gpubuf-bench", "version": 1,)"
        "\n"
        R"( "machine": {"card": "Card", "driver": "1.2", "cuda_driver": "13.0", )"
        R"("cuda_runtime": "12.2", "gpubuf": "0.1.0", "cores": 4},)"
        "\n"
        R"( "rows": [)"
        "\n"
        R"(  {"name": "pinned/cold/1GiB", "bytes": 8, "error": null, "results": [)"
        "\n"
        R"(    {"contender": "gpubuf", "error": null, "samples": 3, "median": 2e-07, )"
        R"("lower_quartile": 1e-07, "upper_quartile": 3e-07, "p99": 0.5, "cpu": null, )"
        R"("reserved_over_live": 1.25},)"
        "\n"
        R"(    {"contender": "cudaMallocHost", "error": "no"}]}],)"
        "\n"
        R"( "targets": [)"
        "\n"
        R"(  {"row": "pinned/cold/1GiB", "comparison": "gpubuf vs cudaMallocHost", )"
        R"("ratio": null, "at_least": 7, "met": false, "rows": 1, "rows_missed": 1}]})"
        "\n");
}

TEST_CASE("odd text and numbers still make valid JSON") {
  const Row row{"a\"b\\c\td", 0, {{.contender = "x", .median = INFINITY}}};
  CHECK_THAT(to_json({}, {row}),
             ContainsSubstring(R"("a\"b\\c\u0009d")") && ContainsSubstring(R"("median": null)"));
}

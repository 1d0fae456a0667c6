#include "harness/json.hpp"

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <nlohmann/json.hpp>

using namespace bench;
using Json = nlohmann::ordered_json;  // equal only with the fields in the same order

TEST_CASE("the JSON is version 1, field for field") {
  const Machine machine{"Card", "1.2", "13.0", "12.2", "0.1.0", 4};
  const Row row{
      "pinned/cold/1GiB",
      8,
      {{"gpubuf", "", 3, 2e-7, 1e-7, 3e-7, 0.5, {}, 1.25, 64, {}, 0}, {"cudaMallocHost", "no"}}};
  CHECK(Json::parse(to_json(machine, {row})) == Json::parse(R"(
    {"format": "gpubuf-bench", "version": 1,
     "machine": {"card": "Card", "driver": "1.2", "cuda_driver": "13.0", "cuda_runtime": "12.2",
                 "gpubuf": "0.1.0", "cores": 4},
     "rows": [
      {"name": "pinned/cold/1GiB", "bytes": 8, "error": null, "results": [
        {"contender": "gpubuf", "error": null, "samples": 3, "median": 2e-07,
         "lower_quartile": 1e-07, "upper_quartile": 3e-07, "p99": 0.5, "cpu": null,
         "reserved_over_live": 1.25, "host_bytes": 64, "address_bytes": null, "out_of_memory": 0},
        {"contender": "cudaMallocHost", "error": "no"}]}],
     "targets": [
      {"row": "pinned/cold/1GiB", "comparison": "gpubuf vs cudaMallocHost", "ratio": null,
       "at_least": 7, "met": false, "rows": 1, "rows_missed": 1}]})"));
}

TEST_CASE("odd text and numbers still make valid JSON") {
  const Row row{"a\"b\\c\td", 0, {{.contender = "x", .median = INFINITY}}};
  const Json written = Json::parse(to_json({}, {row})).at("rows").at(0);
  CHECK(written.at("name") == row.name);
  CHECK(written.at("results").at(0).at("median").is_null());
}

TEST_CASE("a byte that is not UTF-8 becomes a replacement character") {
  const Json written = Json::parse(to_json({}, {{"caf\xE9.trace"}})).at("rows").at(0);
  CHECK(written.at("name") == "caf\uFFFD.trace");
  CHECK(written.at("results") == Json::array());
}

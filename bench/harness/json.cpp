#include "harness/json.hpp"

#include <nlohmann/json.hpp>

#include "harness/targets.hpp"

namespace bench {
namespace {

using Json = nlohmann::ordered_json;

Json number(std::optional<double> value) { return value ? Json(*value) : Json(); }

Json error(const std::string& message) { return message.empty() ? Json() : Json(message); }

Json object(const Result& result) {
  Json json{{"contender", result.contender}, {"error", error(result.error)}};
  if (!result.error.empty()) return json;
  json["samples"] = result.samples;
  json["median"] = result.median;
  json["lower_quartile"] = result.lower_quartile;
  json["upper_quartile"] = result.upper_quartile;
  json["p99"] = number(result.p99);
  json["cpu"] = number(result.cpu);
  json["reserved_over_live"] = number(result.reserved_over_live);
  json["host_bytes"] = number(result.host_bytes);
  json["address_bytes"] = number(result.address_bytes);
  json["out_of_memory"] = number(result.out_of_memory);
  return json;
}

Json object(const Verdict& verdict) {
  return {{"row", verdict.row},
          {"comparison", verdict.comparison},
          {"ratio", number(verdict.ratio)},
          {verdict.at_most ? "at_most" : "at_least", verdict.bound},
          {"met", verdict.met},
          {"rows", verdict.rows},
          {"rows_missed", verdict.rows_missed}};
}

Json object(const Row& row) {
  Json results = Json::array();
  for (const Result& result : row.results) results.push_back(object(result));
  return {
      {"name", row.name}, {"bytes", row.bytes}, {"error", error(row.error)}, {"results", results}};
}

Json object(const Machine& machine) {
  return {{"card", machine.card},
          {"driver", machine.driver},
          {"cuda_driver", machine.cuda_driver},
          {"cuda_runtime", machine.cuda_runtime},
          {"gpubuf", machine.gpubuf},
          {"cores", machine.cores}};
}

}  // namespace

std::string to_json(const Machine& machine, const std::vector<Row>& rows) {
  Json run{{"format", "gpubuf-bench"},
           {"version", 1},
           {"machine", object(machine)},
           {"rows", Json::array()},
           {"targets", Json::array()}};
  for (const Row& row : rows) run["rows"].push_back(object(row));
  for (const Verdict& verdict : judge(rows)) run["targets"].push_back(object(verdict));
  // A trace's row is named after its file, which can be any bytes.
  return run.dump(1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace bench

#include "harness/json.hpp"

#include <fmt/format.h>

#include <cmath>
#include <string_view>

#include "harness/targets.hpp"

namespace bench {
namespace {

std::string text(std::string_view value) {
  std::string json = "\"";
  for (const char c : value) {
    if (c == '"' || c == '\\') json += '\\';
    const auto code = static_cast<unsigned char>(c);
    json += code < ' ' ? fmt::format("\\u{:04x}", code) : std::string(1, c);
  }
  return json + '"';
}

std::string number(std::optional<double> value) {
  return value && std::isfinite(*value) ? fmt::format("{:.6g}", *value) : "null";
}

std::string error(const std::string& message) { return message.empty() ? "null" : text(message); }

std::string object(const Result& result) {
  const std::string head =
      fmt::format(R"("contender": {}, "error": {})", text(result.contender), error(result.error));
  if (!result.error.empty()) return '{' + head + '}';
  return fmt::format(R"({{{}, "samples": {}, "median": {}, "lower_quartile": {}, )"
                     R"("upper_quartile": {}, "p99": {}, "cpu": {}, "reserved_over_live": {}}})",
                     head, result.samples, number(result.median), number(result.lower_quartile),
                     number(result.upper_quartile), number(result.p99), number(result.cpu),
                     number(result.reserved_over_live));
}

std::string object(const Verdict& verdict) {
  return fmt::format(R"({{"row": {}, "comparison": {}, "ratio": {}, "{}": {}, "met": {}, )"
                     R"("rows": {}, "rows_missed": {}}})",
                     text(verdict.row), text(verdict.comparison), number(verdict.ratio),
                     verdict.at_most ? "at_most" : "at_least", number(verdict.bound), verdict.met,
                     verdict.rows, verdict.rows_missed);
}

std::string object(const Row& row);

template <class Item>
requires requires(const Item& item) { object(item); }
std::string array(const std::vector<Item>& items, std::size_t indent) {
  std::string json = "[";
  for (const Item& item : items) {
    json += fmt::format("{}\n{:{}}{}", json == "[" ? "" : ",", "", indent, object(item));
  }
  return json + ']';
}

std::string object(const Row& row) {
  return fmt::format(R"({{"name": {}, "bytes": {}, "error": {}, "results": {}}})", text(row.name),
                     row.bytes, error(row.error), array(row.results, 4));
}

std::string object(const Machine& machine) {
  return fmt::format(R"({{"card": {}, "driver": {}, "cuda_driver": {}, "cuda_runtime": {}, )"
                     R"("gpubuf": {}, "cores": {}}})",
                     text(machine.card), text(machine.driver), text(machine.cuda_driver),
                     text(machine.cuda_runtime), text(machine.gpubuf), machine.cores);
}

}  // namespace

std::string to_json(const Machine& machine, const std::vector<Row>& rows) {
  return fmt::format(
      "{{\"format\": \"gpubuf-bench\", \"version\": 1,\n"
      " \"machine\": {},\n \"rows\": {},\n \"targets\": {}}}\n",
      object(machine), array(rows, 2), array(judge(rows), 2));
}

}  // namespace bench

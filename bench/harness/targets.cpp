#include "harness/targets.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <tuple>

namespace bench {
namespace {

enum class Kind {
  speed_up,  // the fastest rival's time over ours, at least
  parity,    // the same, or else within parity_seconds; one verdict for all the rows
  cost,      // our time over the rival's, at most
  memory,    // our reserved bytes over the rival's, or over the live bytes, at most
};

constexpr double parity_seconds = 0.5e-6;

struct Target {
  const char* rows;  // this and `rivals` are extended shell patterns
  const char* ours;
  const char* rivals;
  double bound;
  Kind kind = Kind::speed_up;
};

constexpr const char* pageable = "gpubuf pageable";
constexpr const char* raw = "gpubuf raw";
constexpr const char* raw_alive = "gpubuf raw+alive";
constexpr const char* driver = "driver pool";
constexpr const char* mixed = "alloc/@(churn|4-streams|100k|trace/*)";

constexpr Target targets[] = {
    {"transfer/single/*/256MiB", pageable, "cudaMemcpy pageable", 3},
    {"transfer/single/*/1GiB", pageable, "cudaMemcpy pinned", 0.9},
    {"transfer/single/*/64MiB", pageable, "cudaMemcpy pinned", 0.75},
    {"transfer/single/up/cold/4MiB", pageable, "cudaMemcpy pageable", 3},
    {"transfer/single/down/cold/4MiB", pageable, "cudaMemcpy pageable", 1.5},
    {"transfer/single/*", pageable, "cudaMemcpy pageable", 0.95, Kind::parity},
    {"transfer/single/*", "gpubuf pinned", "cudaMemcpy pinned", 0.95, Kind::parity},
    {"transfer/[12]-core*", pageable, "cudaMemcpy pageable", 0.95, Kind::parity},
    {"transfer/[12]-core*", "gpubuf pinned", "cudaMemcpy pinned", 0.95, Kind::parity},
    {"transfer/8-threads/*", pageable, "cudaMemcpy pageable", 0.95, Kind::parity},
    {"transfer/8-threads/*", "gpubuf pinned", "cudaMemcpy pinned", 0.95, Kind::parity},
    {"transfer/to-host/1GiB", "gpubuf", "vector+cudaMemcpy", 7},
    {"batch/pageable/*/256B", "gpubuf", "cudaMemcpyAsync loop", 15},
    {"batch/pageable/*/256B", "gpubuf", "cudaMemcpyBatchAsync", 8},
    {"batch/pageable/*KiB", "gpubuf", "cudaMemcpy*", 4},
    {"pinned/cold/1GiB", "gpubuf", "cudaMallocHost", 7},
    {"pinned/warm/*", "gpubuf", "driver host pool", 10},
    {"policy/*", "gpubuf Pooled", "cudaMallocAsync", 4},
    {"policy/*", "gpubuf MallocAsync", "cudaMallocAsync", 1.15, Kind::cost},
    {"policy/*", "gpubuf Malloc", "cudaMalloc", 1.15, Kind::cost},
    {"alloc/pair", "gpubuf", driver, 8},
    {"alloc/pair", raw_alive, driver, 5},
    {"alloc/pair", raw, driver, 2},
    {"alloc/8-threads", "gpubuf", driver, 100},
    {"alloc/8-threads", raw_alive, driver, 50},
    {mixed, "gpubuf", driver, 10},
    {mixed, raw, driver, 6},
    {"alloc/@(pair|8-threads|churn|4-streams|100k|trace/*)", "gpubuf", "!(gpubuf*)", 1.5},
    {"alloc/@(churn|4-streams|100k)", "gpubuf", "PyTorch expandable", 1.1, Kind::memory},
    {"alloc/trace/*", "gpubuf", "PyTorch expandable", 1.05, Kind::memory},
    {"alloc/small-program", "gpubuf", nullptr, 32, Kind::memory},
    {"alloc/grow/1x1GiB", "gpubuf", driver, 1},
    {"alloc/scaling", "gpubuf 1M live", "gpubuf 100k live", 3, Kind::cost},
};

bool matches(const char* pattern, const std::string& name) {
  return fnmatch(pattern, name.c_str(), FNM_EXTMATCH) == 0;
}

/// One that failed only if they all did.
const Result* fastest(const Row& row, const char* pattern) {
  const auto rank = [](const Result& result) {
    return std::pair(!result.error.empty(), result.median);
  };
  const Result* best = nullptr;
  for (const Result& result : row.results) {
    if (!matches(pattern, result.contender)) continue;
    if (best == nullptr || rank(result) < rank(*best)) best = &result;
  }
  return best;
}

std::optional<double> ratio_of(Kind kind, const Result& ours, const Result& rival) {
  if (!ours.error.empty() || !rival.error.empty()) return {};
  if (kind == Kind::cost) return ours.median / rival.median;
  if (kind != Kind::memory) return rival.median / ours.median;
  if (!ours.reserved_over_live || !rival.reserved_over_live) return {};
  return *ours.reserved_over_live / *rival.reserved_over_live;
}

std::optional<Verdict> judge_row(const Target& target, const Row& row) {
  static const Result live_bytes{.contender = "live bytes", .reserved_over_live = 1};
  if (!matches(target.rows, row.name)) return {};
  const Result* const ours = fastest(row, target.ours);
  const Result* const rival = target.rivals ? fastest(row, target.rivals) : &live_bytes;
  if (ours == nullptr || rival == nullptr) return {};

  const char* const quantity = target.kind == Kind::memory ? "memory: "
                               : target.kind == Kind::cost ? "time: "
                                                           : "";
  Verdict verdict{row.name, quantity + ours->contender + " vs " + rival->contender,
                  ratio_of(target.kind, *ours, *rival), target.bound,
                  target.kind == Kind::cost || target.kind == Kind::memory};
  if (verdict.ratio) {
    verdict.met = verdict.at_most ? *verdict.ratio <= target.bound : *verdict.ratio >= target.bound;
    verdict.met |= target.kind == Kind::parity && ours->median - rival->median <= parity_seconds;
  }
  verdict.rows_missed = verdict.met ? 0 : 1;
  return verdict;
}

Verdict worst_of(const std::vector<Verdict>& verdicts) {
  Verdict worst = std::ranges::min(
      verdicts, {}, [](const Verdict& verdict) { return std::tie(verdict.met, verdict.ratio); });
  worst.rows = verdicts.size();
  worst.rows_missed = static_cast<std::size_t>(std::ranges::count(verdicts, false, &Verdict::met));
  return worst;
}

}  // namespace

std::vector<Verdict> judge(const std::vector<Row>& rows) {
  std::vector<Verdict> all;
  for (const Target& target : targets) {
    std::vector<Verdict> verdicts;
    for (const Row& row : rows) {
      if (const auto verdict = judge_row(target, row)) verdicts.push_back(*verdict);
    }
    if (target.kind == Kind::parity && !verdicts.empty()) verdicts = {worst_of(verdicts)};
    all.insert(all.end(), verdicts.begin(), verdicts.end());
  }
  return all;
}

}  // namespace bench

#include "harness/targets.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <tuple>
#include <variant>

namespace bench {
namespace {

/// What a target puts a ceiling on.
struct Quantity {
  const char* name;
  std::optional<double> (*of)(const Result&);
  /// With no rival, the bound is in these.
  const char* unit_name;
  double unit;
};

constexpr Quantity cost{"time", [](const Result& r) { return std::optional(r.median); }, "1 ms",
                        1e-3};
constexpr Quantity cpu{"CPU time", [](const Result& r) { return r.cpu; }, "1 ms", 1e-3};
constexpr Quantity memory{"memory", [](const Result& r) { return r.reserved_over_live; },
                          "live bytes", 1};
constexpr Quantity host{"host memory", [](const Result& r) { return r.host_bytes; }, "1 MiB", mib};
constexpr Quantity addresses{"addresses", [](const Result& r) { return r.address_bytes; }, "1 GiB",
                             gib};
constexpr Quantity refusals{"out of memory", [](const Result& r) { return r.out_of_memory; },
                            "1 request", 1};

enum class Kind {
  speed_up,  // the fastest rival's time over ours, at least
  parity,    // the same, or else within parity_seconds; one verdict for all the rows
};

constexpr double parity_seconds = 0.5e-6;

struct Target {
  const char* rows;  // this and `rivals` are extended shell patterns
  const char* ours;
  const char* rivals;
  double bound;
  /// With a quantity, the ratio is ours over the rival's, at most.
  std::variant<Kind, Quantity> kind = Kind::speed_up;
  /// A rival's quantity counts as at least this, since a ratio of two near zero is noise.
  double least_rival = 0;

  [[nodiscard]] bool is_parity() const {
    const Kind* const plain = std::get_if<Kind>(&kind);
    return plain != nullptr && *plain == Kind::parity;
  }
};

constexpr const char* pageable = "gpubuf pageable";
constexpr const char* raw = "gpubuf raw";
constexpr const char* raw_alive = "gpubuf raw+alive";
constexpr const char* driver = "driver pool";
constexpr const char* one_stream = "alloc/@(churn|100k|trace/@(gpt2_train|cupy_analytics))";
constexpr double flat = 2;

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
    {"transfer/single/down/cold/1GiB", pageable, "cudaMemcpy pinned", 0.95},
    {"transfer/single/down/cold/1GiB", pageable, "cudaMemcpy pageable", 1.3, cpu},
    {"transfer/queue/4KiB", "gpubuf", "cudaMemcpyAsync", 1.2, cost},
    {"transfer/busy-cpus/*", "gpubuf", "cudaMemcpy", 0.9},
    {"transfer/behind-kernel/*", "gpubuf", nullptr, 2, cost},
    {"transfer/rows/*", "gpubuf", "cudaMemcpy2DAsync", 4},
    {"batch/pageable/*/256B", "gpubuf", "cudaMemcpyAsync loop", 15},
    {"batch/pageable/*/256B", "gpubuf", "cudaMemcpyBatchAsync", 8},
    {"batch/pageable/*KiB", "gpubuf", "cudaMemcpy*", 4},
    {"start/held/*", "gpubuf", nullptr, 2, cost},
    {"start/done/*", "gpubuf", "cudaMemcpy pinned", 0.8},
    // A twentieth of a core, over the 200 ms that are watched.
    {"start/waiting", "gpubuf", nullptr, 10, cpu},
    {"start/overlap/*", "gpubuf", "three threads", 1},
    {"start/overlap/*", "gpubuf", "pinned", 1.35, cost},
    {"start/checkpoint", "gpubuf", nullptr, 10, cost},
    {"file/cached/*", "gpubuf", "cudaMemcpy pinned", 0.85},
    {"file/cached/tmpfs/*", "gpubuf", "pread, 12 threads", 1},
    {"file/cold/*", "gpubuf direct", "direct, 16 threads", 0.95},
    {"file/cold/*", "gpubuf", "pread, 16 threads", 0.95},
    {"file/write/*", "gpubuf", "plain*", 1},
    // The default bound on staging memory.
    {"file/write/*", "gpubuf", nullptr, 128, host},
    {"pinned/cold/1GiB", "gpubuf", "cudaMallocHost", 7},
    {"pinned/warm/1-thread/4KiB", "gpubuf", "driver host pool", 5},
    {"pinned/warm/*", "gpubuf announced", "driver host pool", 10},
    {"pinned/loop/*", "gpubuf", "one vector", 1.1, cost},
    {"pinned/loop/*", "gpubuf", "cudaMallocHost", 5},
    // The quarantine's bound, and the one block that is live.
    {"pinned/loop/*", "gpubuf", nullptr, 260, host},
    {"policy/*", "gpubuf Pooled", "cudaMallocAsync", 4},
    {"policy/*", "gpubuf MallocAsync", "cudaMallocAsync", 1.15, cost},
    {"policy/*", "gpubuf Malloc", "cudaMalloc", 1.15, cost},
    {"policy/*", "gpubuf Pooled, labelled", "gpubuf Pooled", 1.05, cost},
    {"policy/export-import/1GiB", "gpubuf", nullptr, 10, cost},
    {"alloc/pair", "gpubuf", driver, 8},
    {"alloc/pair", raw_alive, driver, 5},
    {"alloc/pair", raw, driver, 2},
    {"alloc/8-threads", "gpubuf", driver, 100},
    {"alloc/8-threads", raw_alive, driver, 50},
    {"alloc/pair", "gpubuf bare", "gpubuf", 1.3, cost},
    {one_stream, "gpubuf", driver, 10},
    {one_stream, raw, driver, 6},
    {"alloc/@(4-streams|trace/*)", "gpubuf", driver, 5},
    {"alloc/@(trace|legacy|threads|queued)/*", "gpubuf", driver, 1, memory},
    {"alloc/queued/*", "gpubuf", driver, 1.1, cost},
    {"alloc/no-stream/*", "gpubuf", "cudaMalloc", 20},
    {"alloc/@(pair|8-threads|churn|4-streams|100k|trace/*)", "gpubuf", "!(gpubuf*)", 1.5},
    {"alloc/@(churn|4-streams)", "gpubuf", "PyTorch expandable", 1, memory},
    {"alloc/100k", "gpubuf", "PyTorch expandable", 1.1, memory},
    {"alloc/trace/*", "gpubuf", "PyTorch expandable", 1.05, memory},
    {"alloc/small-program", "gpubuf", nullptr, 32, memory},
    {"alloc/grow/1x1GiB", "gpubuf", driver, 1},
    {"alloc/grow/256x4MiB", "gpubuf", driver, 1.5, cost},
    {"alloc/scaling", "gpubuf 1M live", "gpubuf 100k live", 3, cost},
    {"graph/capture/*-first", "gpubuf", "eager", 1.1, memory},
    // The eight outputs are 2 MiB each, beside some 160 MiB.
    {"graph/capture/kept", "gpubuf", "eager", 1.2, memory},
    {"graph/capture/forked", "gpubuf", "eager", 1.5, memory},
    {"graph/*", "gpubuf", "MallocAsync nodes", 1, cost},
    {"graph/every-step", "gpubuf", "gpubuf attached", 2, cost},
    {"graph/every-step", "gpubuf", "gpubuf attached", 5, memory},
    {"buffer/lists", "gpubuf", "doubling by hand", 1},
    {"buffer/launch", "gpubuf", "<<<>>>", 1.1, cost},
    {"buffer/@(image|volume)/*", "gpubuf", "cudaMemcpy?D", 3},
    {"buffer/face/[zy]", pageable, "cudaMemcpy3D pageable", 1},
    {"buffer/face/[zy]", "gpubuf pinned", "cudaMemcpy3D pinned", 1, Kind::parity},
    {"buffer/face/x", pageable, "cudaMemcpy3D pageable", 4},
    {"buffer/face/x", "gpubuf pinned", "cudaMemcpy3D pinned", 4},
    {"growth/append/*", "gpubuf Growable", "mapped by hand", 1.5, cost},
    {"growth/append/*", "gpubuf Growable", nullptr, 1.03, memory},
    {"growth/append/*", "gpubuf resize", "cudaMallocAsync doubling", 1, cost},
    {"growth/append/*", "gpubuf resize", nullptr, 1.2, memory},
    {"growth/sleep/*", "gpubuf", "cudaMallocHost+copy", 6},
    {"growth/sleep/*", "gpubuf", "cudaMemcpy pinned", 0.4},
    {"growth/wake/*", "gpubuf", "cudaMemcpy pinned", 0.75},
    {"layers/even", "gpubuf pinned", "cudaMemcpy pinned", 0.95},
    {"layers/even", "gpubuf graph", "cudaMemcpy pinned", 0.92},
    {"layers/even", pageable, "cudaMemcpy pinned", 0.85},
    {"layers/even", "gpubuf file", "cudaMemcpy pinned", 0.85},
    {"layers/uneven", "gpubuf", "two slots", 1.1, cost},
    {"layers/uneven", "gpubuf, until queued", "two slots", 0.1, cost},
    {"load/@(limit/8-threads|starvation/*)", "gpubuf", nullptr, 0, refusals},
    // Each of these four allows for the work that is queued, and for mapping or pinning the
    // request.
    {"load/limit/full-device", "gpubuf", nullptr, 400, cost},
    {"load/starvation/device", "gpubuf", nullptr, 100, cost},
    {"load/starvation/pinned", "gpubuf", nullptr, 50, cost},
    {"load/pinned/small-in-large", "gpubuf", nullptr, 200, cost},
    {"load/streams/*", "gpubuf", driver, 2, memory},
    {"load/pipeline", "gpubuf", "ring *", 1.1, cost},
    {"load/pipeline", "gpubuf", nullptr, 5, memory},
    {"load/pinned/growing", "gpubuf", nullptr, 4, memory},
    {"load/pinned/threads", "gpubuf 8 threads", "gpubuf 1 thread", 3, cost},
    {"load/history/dead-pools", "gpubuf", nullptr, 1024, host},
    {"load/history/uploads", "gpubuf 10x", "gpubuf 1x", flat, host, 4 * mib},
    {"load/history/small-pools", "gpubuf", nullptr, 512, addresses},
    // The records of one stream's 100,000 blocks take about 12 MiB.
    {"load/history/streams", "gpubuf 50 streams", "gpubuf 1 stream", flat, host, 12 * mib},
    {"load/cost/!(releases)", "gpubuf 10x", "gpubuf 1x", flat, cost},
    // A hundredth of a core, over the 200 ms that are watched.
    {"load/cost/releases", "gpubuf 10x", "gpubuf 1x", flat, cpu, 2e-3},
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

Verdict judge_speed(const Target& target, const Result& ours, const Result& rival) {
  Verdict verdict{{}, ours.contender + " vs " + rival.contender, {}, target.bound};
  if (!ours.error.empty() || !rival.error.empty()) return verdict;
  verdict.ratio = rival.median / ours.median;
  verdict.met = *verdict.ratio >= target.bound ||
                (target.is_parity() && ours.median - rival.median <= parity_seconds);
  return verdict;
}

Verdict judge_ceiling(const Target& target, const Quantity& quantity, const Result& ours,
                      const Result* rival) {
  const auto of = [&](const Result& result) {
    return result.error.empty() ? quantity.of(result) : std::nullopt;
  };
  const std::string against = rival != nullptr ? rival->contender : quantity.unit_name;
  Verdict verdict{
      {}, quantity.name + (": " + ours.contender) + " vs " + against, {}, target.bound, true};
  const std::optional<double> mine = of(ours);
  const std::optional<double> theirs = rival != nullptr ? of(*rival) : quantity.unit;
  if (!mine || !theirs) return verdict;
  verdict.ratio = *mine / std::max(*theirs, target.least_rival);
  verdict.met = *verdict.ratio <= target.bound;
  return verdict;
}

std::optional<Verdict> judge_row(const Target& target, const Row& row) {
  if (!matches(target.rows, row.name)) return {};
  const Result* const ours = fastest(row, target.ours);
  const Result* const rival = target.rivals ? fastest(row, target.rivals) : nullptr;
  if (ours == nullptr || (target.rivals && rival == nullptr)) return {};

  const Quantity* const quantity = std::get_if<Quantity>(&target.kind);
  Verdict verdict = quantity != nullptr ? judge_ceiling(target, *quantity, *ours, rival)
                                        : judge_speed(target, *ours, *rival);
  verdict.row = row.name;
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
    if (target.is_parity() && !verdicts.empty()) verdicts = {worst_of(verdicts)};
    all.insert(all.end(), verdicts.begin(), verdicts.end());
  }
  return all;
}

}  // namespace bench

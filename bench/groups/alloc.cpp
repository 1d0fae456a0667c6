// The device pool beside other allocators.
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <stdexcept>

#include "allocators/contenders.hpp"
#include "allocators/ways.hpp"
#include "groups/groups.hpp"
#include "harness/table.hpp"
#include "load/trial.hpp"

namespace bench {
namespace {

struct Entry {
  const char* name;
  std::unique_ptr<Replay> (*make)(const Workload&);
  double appetite;     // the memory that it may take, over the peak of live bytes
  bool slow = false;   // runs a hundredth of the steps
  bool alone = false;  // starts a new heat
};

constexpr Entry ours{"gpubuf", gpubuf_created, 1.3};
constexpr Entry driver{"driver pool", driver_pool, 1.4};
constexpr Entry plain{.name = "cudaMalloc", .make = cuda_malloc, .appetite = 1.1, .slow = true};

/// Those with a target against the driver pool stand next to it, to share its heat.
std::vector<Entry> field(const Workload& workload) {
  std::vector<Entry> entries{ours, driver, {"gpubuf raw", gpubuf_raw, ours.appetite}};
  if (workload.slots == 1) {
    entries.push_back({"gpubuf raw+alive", gpubuf_raw_anchored, 1.3});
    entries.push_back({"gpubuf bare", gpubuf_bare, 1.3});
  }
#ifdef GPUBUF_BENCH_RMM
  const bool crawls = workload.slots >= 100'000;  // these two search a list of their free blocks
  entries.push_back({"RMM pool", rmm_pool, 2.2, crawls});
  entries.push_back({"RMM arena", rmm_arena, 2.2, crawls});
  entries.push_back({"RMM binning", rmm_binning, 2.2});
#endif
  if (workload.slots < 100'000) entries.push_back(plain);  // filling alone would take seconds
  entries.push_back({"CUB", cub_caching, 3});
#ifdef GPUBUF_BENCH_TORCH
  entries.push_back({"PyTorch", torch_caching, 1.7});
  entries.push_back(
      {.name = "PyTorch expandable", .make = torch_expandable, .appetite = 1.4, .alone = true});
#endif
  return entries;
}

/// Times steps one by one, less the cost of reading the clock.
double percentile_99(Replay& replay, Crew& crew, std::size_t steps) {
  std::vector<double> clock(1001);
  for (double& cost : clock) {
    const double start = now();
    cost = now() - start;
  }
  std::vector<double> times(steps * crew.size());
  crew.run([&](unsigned member) {
    for (double& time : std::span(times).subspan(member * steps, steps)) {
      const double start = now();
      replay.play(member, 1);
      time = now() - start;
    }
  });
  return std::max(quantile(times, 0.99) - quantile(clock, 0.5), 0.0);
}

/// The contender holds the allocator, and so its memory.
Contender contender(const Entry& entry, const Workload& workload, Crew& crew) {
  const auto replay = std::make_shared<std::unique_ptr<Replay>>();
  const std::size_t steps = entry.slow ? (workload.sample_steps + 99) / 100 : workload.sample_steps;
  const auto begin = [=, &workload, &crew] {
    *replay = entry.make(workload);
    crew.run([&](unsigned member) { (*replay)->fill(member); });
  };
  const auto sample = [=, &crew](std::size_t count) {
    return crew.run([&](unsigned member) { (*replay)->play(member, count); });
  };
  const auto finish = [=, &workload, &crew](Result& result) {
    const auto fitting = static_cast<std::size_t>(std::clamp(0.01 / result.median, 200.0, 1e4));
    result.p99 = percentile_99(**replay, crew, steps != 0 ? steps : fitting);
    const auto reserved = (*replay)->peak_reserved();
    if (reserved && workload.peak_bytes >= mib) {
      result.reserved_over_live =
          static_cast<double>(*reserved) / static_cast<double>(workload.peak_bytes);
    }
  };
  return {entry.name, sample, begin, finish, steps};
}

Plan plan_for(const Workload& workload) {
  if (workload.sample_steps == 0) return {.warm_up = 2, .sample_seconds = 3e-3};
  return {.warm_up = warm_up_rounds, .rounds = timed_rounds, .min_rounds = timed_rounds};
}

/// Interleaves as many contenders at a time as the card has room for.
std::vector<Result> compare(const Workload& workload, const std::vector<Entry>& entries) {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  check(cudaMemGetInfo(&free_bytes, &total_bytes), "cudaMemGetInfo");
  const double room = 0.75 * static_cast<double>(free_bytes);

  Crew crew(workload.threads);
  std::vector<Result> results;
  std::vector<Contender> heat;
  double taken = 0;
  const auto run_heat = [&] {
    for (Result& result : measure(heat, plan_for(workload))) results.push_back(std::move(result));
    feed_watchdog();
    heat.clear();
    gpubuf::drain();
    taken = 0;
  };
  for (const Entry& entry : entries) {
    const double need = entry.appetite * static_cast<double>(workload.peak_bytes);
    if (need > room) {
      results.push_back({entry.name, "not run: it could fill the card's memory"});
      continue;
    }
    if (entry.alone || taken + need > room) run_heat();
    heat.push_back(contender(entry, workload, crew));
    taken += need;
  }
  run_heat();
  return results;
}

std::vector<Result> compare(const Workload& workload) { return compare(workload, field(workload)); }

/// Small blocks, so that a million fit any card.
std::vector<Result> scaling() {
  const Workload fewer = churn_workload(100'000, 256, 4 * kib);
  const Workload more = churn_workload(1'000'000, 256, 4 * kib);
  Crew crew(1);
  std::vector<Contender> contenders{contender(ours, fewer, crew), contender(ours, more, crew)};
  contenders[0].name += " 100k live";
  contenders[1].name += " 1M live";
  auto results = measure(contenders, plan_for(more));
  contenders.clear();
  gpubuf::drain();
  return results;
}

/// Every sample has a new allocator. Making and destroying it is not timed.
std::vector<Result> grow(const Workload& workload) {
  std::vector<Contender> contenders;
  for (const Entry& entry : {ours, driver, plain}) {
    const auto sample = [&workload, entry](std::size_t) {
      auto replay = entry.make(workload);
      const Timing timing = timed([&] {
        replay->fill(0);
        synchronize_device();
      });
      replay.reset();
      gpubuf::drain();
      return timing;
    };
    contenders.push_back({.name = entry.name, .sample = sample, .operations = 1});
  }
  return measure(contenders, {.rounds = 5});
}

/// cudaMalloc runs whole passes too, since the sizes differ from one part of a trace to the next.
std::vector<Result> compare_without_streams(const Trace& trace) {
  const Workload workload = trace_workload(trace);
  const auto pass = [&workload](const Entry& entry) {
    const auto replay = entry.make(workload);
    if (!entry.slow) replay->play(0, workload.sample_steps);
    const double start = now();
    replay->play(0, workload.sample_steps);
    load::Outcome outcome{load::seconds_each(start, workload.sample_steps)};
    if (const auto reserved = replay->peak_reserved())
      outcome.reserved_over_live = load::ratio(*reserved, workload.peak_bytes);
    return outcome;
  };
  return load::compare({{ours.name,
                         [&] {
                           return pass({ours.name, gpubuf_no_stream, 2});
                         }},
                        {plain.name, [&] { return pass(plain); }}},
                       1);
}

std::vector<Result> compare_in(const Way& way, const Trace& trace) {
  const auto shape = [&](const load::PoolKind& kind) {
    const Replayed replayed =
        replay(trace, way, *kind.make(gpubuf::unlimited),
               [](cudaStream_t stream) { launch_spin(stream, std::chrono::microseconds(10)); });
    return load::Outcome{.seconds = replayed.seconds,
                         .reserved_over_live = replayed.reserved_over_live};
  };
  return load::compare(load::on_each({load::our_pool, load::driver_pool}, shape), 1);
}

}  // namespace

Traces read_traces(const std::vector<std::string>& paths) {
  Traces traces;
  for (const std::string& path : paths) {
    const std::string stem = std::filesystem::path(path).stem();
    std::string name = stem;
    for (int i = 2; traces.contains(name); ++i) name = fmt::format("{}-{}", stem, i);
    traces[name] = read_trace(path);
  }
  return traces;
}

void run_alloc(Report& report, const Traces& traces) {
  const auto row = [&](const std::string& name, const std::function<std::vector<Result>()>& work) {
    report.row("alloc/" + name, 0, work);
  };
  row("pair", [] { return compare(pair_workload(4 * kib)); });
  row("8-threads", [] { return compare(pair_workload(4 * kib, 8)); });
  row("churn", [] { return compare(churn_workload(1000, 256, 64 * mib)); });
  row("4-streams", [] { return compare(churn_workload(1000, 256, 64 * mib, 4)); });
  row("100k", [] { return compare(churn_workload(100'000, 256, 256 * kib)); });
  for (const auto& trace : traces) {
    row("trace/" + trace.first, [&] { return compare(trace_workload(trace.second)); });
    row("no-stream/" + trace.first, [&] { return compare_without_streams(trace.second); });
    for (const Way& way : std::span(ways).subspan(1))
      row(way.name + ('/' + trace.first), [&] { return compare_in(way, trace.second); });
  }
  row("scaling", scaling);
  row("small-program", [] { return compare(pair_workload(mib), {ours, driver}); });
  for (const std::size_t bytes : {gib, 4 * mib}) {
    row(fmt::format("grow/{}x{}", gib / bytes, size_name(bytes)),
        [&] { return grow(growth_workload(gib / bytes, bytes)); });
  }
}

}  // namespace bench

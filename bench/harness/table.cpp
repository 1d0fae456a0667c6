#include "harness/table.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace bench {
namespace {

std::string duration(double seconds) {
  if (seconds < 1e-6) return fmt::format("{:.1f} ns", seconds * 1e9);
  if (seconds < 1e-3) return fmt::format("{:.2f} us", seconds * 1e6);
  return fmt::format("{:.2f} ms", seconds * 1e3);
}

std::string figures(const Result& result, std::size_t bytes) {
  if (!result.error.empty()) return "FAILED: " + result.error;
  const double spread = (result.upper_quartile - result.lower_quartile) / result.median;
  std::string line = fmt::format("{:>10} {:>4.0f}%", duration(result.median), 100 * spread);
  if (bytes != 0) {
    line += fmt::format(" {:>7.2f} GB/s", static_cast<double>(bytes) / result.median / 1e9);
  }
  if (result.cpu) line += fmt::format("  cpu {:>10}", duration(*result.cpu));
  if (result.p99) line += fmt::format("  p99 {:>10}", duration(*result.p99));
  if (result.reserved_over_live) {
    line += fmt::format("  reserved/live {:.2f}", *result.reserved_over_live);
  }
  if (result.host_bytes) line += fmt::format("  host {:.1f} MiB", *result.host_bytes / mib);
  if (result.address_bytes)
    line += fmt::format("  addresses {:.1f} GiB", *result.address_bytes / gib);
  if (result.out_of_memory) line += fmt::format("  out of memory {}", *result.out_of_memory);
  return line;
}

}  // namespace

std::string size_name(std::size_t bytes) {
  if (bytes % gib == 0) return fmt::format("{}GiB", bytes / gib);
  if (bytes % mib == 0) return fmt::format("{}MiB", bytes / mib);
  if (bytes % kib == 0) return fmt::format("{}KiB", bytes / kib);
  return fmt::format("{}B", bytes);
}

std::string table_head(const Machine& machine) {
  return fmt::format(
      "gpubuf {} on {}, driver {} (CUDA {}), runtime {}, {} cores\n"
      "Median time of one operation, and the interquartile range as a share of it.\n\n",
      machine.gpubuf, machine.card, machine.driver, machine.cuda_driver, machine.cuda_runtime,
      machine.cores);
}

std::string table_row(const Row& row) {
  std::string lines = row.name + '\n';
  if (!row.error.empty()) lines += fmt::format("  FAILED: {}\n", row.error);
  for (const Result& result : row.results) {
    lines += fmt::format("  {:<23}{}\n", result.contender, figures(result, row.bytes));
  }
  return lines;
}

std::string table_targets(const std::vector<Verdict>& verdicts) {
  if (verdicts.empty()) return {};
  std::string lines =
      fmt::format("\nTargets: {} of {} met. A ratio is our speed-up, unless a quantity is named.\n",
                  std::ranges::count(verdicts, true, &Verdict::met), verdicts.size());
  for (const Verdict& verdict : verdicts) {
    const std::string ratio = verdict.ratio ? fmt::format("{:.2f}", *verdict.ratio) : "failed";
    lines +=
        fmt::format("{:<6} {:>6} {} {:<4} {:<33} {}", verdict.met ? "met" : "MISSED", ratio,
                    verdict.at_most ? "<=" : ">=", verdict.bound, verdict.row, verdict.comparison);
    if (verdict.rows > 1) {
      lines += fmt::format(" (worst of {}; {} missed)", verdict.rows, verdict.rows_missed);
    }
    lines += '\n';
  }
  return lines;
}

}  // namespace bench

// Each group offers its rows to the report.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/trace.hpp"
#include "report.hpp"
#include "support/area.hpp"

namespace bench {

/// By the name of their rows.
using Traces = std::map<std::string, Trace>;
[[nodiscard]] Traces read_traces(const std::vector<std::string>& paths);

/// Must come before any other copy, since it times the first one.
void run_transfer(Report& report, LazyArea& area);
void run_batch(Report& report, LazyArea& area);
void run_transfer_load(Report& report, LazyArea& area);
void run_start_copy(Report& report, LazyArea& area);
void run_overlap(Report& report);
void run_files(Report& report);
void run_pinned(Report& report);
void run_policy(Report& report);
void run_sharing(Report& report);
void run_alloc(Report& report, const Traces& traces);
void run_graph(Report& report);
void run_buffer(Report& report);
void run_growth(Report& report);
void run_sleep(Report& report);
void run_layers(Report& report);
void run_tensor_job(Report& report);
void run_safetensors_job(Report& report);
void run_pipeline_job(Report& report);
void run_server_job(Report& report);
/// Must come last, since a pool that fails these rows may leave much behind.
void run_load(Report& report);

}  // namespace bench

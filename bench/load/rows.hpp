// The rows of the group `load`; bench/README.md describes each.
#pragma once

#include <cstddef>
#include <vector>

#include "harness/results.hpp"

namespace bench::load {

// limit.cpp
std::vector<Result> threads_at_limit();
std::vector<Result> full_device();

// starvation.cpp
std::vector<Result> device_starvation();
std::vector<Result> pinned_starvation();

// streams.cpp
enum class Turns { synchronized, queued, chained };
std::vector<Result> stream_per_request();
std::vector<Result> streams_in_turn(Turns turns);

// pipeline.cpp
inline constexpr std::size_t pipeline_bytes = 2 * gib;
std::vector<Result> pipeline();

// pinned.cpp
std::vector<Result> growing_pinned_sizes();
std::vector<Result> small_block_in_large_region();
std::vector<Result> pinned_threads();

// history.cpp
std::vector<Result> dead_pinned_pools();
std::vector<Result> small_uploads();
std::vector<Result> small_pools();
std::vector<Result> blocks_on_many_streams();

// cost.cpp
std::vector<Result> frees_among_pages();
std::vector<Result> frees_among_streams();
std::vector<Result> capture_among_graphs();
std::vector<Result> frees_on_busy_stream();
std::vector<Result> pending_releases();

}  // namespace bench::load

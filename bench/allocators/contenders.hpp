// The device allocators that are compared. A workload must outlive its replay.
#pragma once

#include <memory>

#include "allocators/replay.hpp"

namespace bench {

std::unique_ptr<Replay> gpubuf_created(const Workload& workload);
std::unique_ptr<Replay> gpubuf_raw(const Workload& workload);
std::unique_ptr<Replay> gpubuf_raw_anchored(const Workload& workload);
std::unique_ptr<Replay> gpubuf_bare(const Workload& workload);
std::unique_ptr<Replay> gpubuf_no_stream(const Workload& workload);

std::unique_ptr<Replay> cuda_malloc(const Workload& workload);
std::unique_ptr<Replay> driver_pool(const Workload& workload);
std::unique_ptr<Replay> cub_caching(const Workload& workload);

// Defined if GPUBUF_BENCH_RMM is.
std::unique_ptr<Replay> rmm_pool(const Workload& workload);
std::unique_ptr<Replay> rmm_arena(const Workload& workload);
std::unique_ptr<Replay> rmm_binning(const Workload& workload);

// Defined if GPUBUF_BENCH_TORCH is. They are one global allocator, so only one may exist at a time.
std::unique_ptr<Replay> torch_caching(const Workload& workload);
std::unique_ptr<Replay> torch_expandable(const Workload& workload);

}  // namespace bench

// Replays a trace on the simulator, where memory repeats exactly, and fails if the pool reserves
// more than a given multiple of the live bytes.
#include <fmt/format.h>

#include <gpubuf/gpubuf.hpp>
#include <gpubuf/sim.hpp>
#include <string>

#include <vector>
#include "allocators/ways.hpp"
#include "harness/results.hpp"
#include "support/cuda.hpp"

namespace {

// The bound allows for a full quarantine, and for the holes that it leaves.
bool is_bounded_with_no_stream(const bench::Trace& trace) {
  const gpubuf::DevicePool pool;
  std::vector<void*> blocks(trace.slots);
  for (int pass = 0; pass < 4; ++pass) {
    for (const auto& [bytes, slot, stream] : trace.operations)
      bytes != 0 ? void(blocks[slot] = pool.allocate(bytes)) : pool.deallocate(blocks[slot]);
  }
  const std::size_t reserved = pool.stats().peak_reserved_bytes;
  fmt::print("no stream: {} bytes reserved for {}\n", reserved, trace.peak_bytes);
  return reserved <= trace.peak_bytes + trace.peak_bytes / 4 + 512 * bench::mib;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: trace-memory TRACE MOST");
  gpubuf::sim::set_memory_limit(0, 64 * bench::gib);
  const bench::Trace trace = bench::read_trace(argv[1]);
  bool is_within = is_bounded_with_no_stream(trace);
  for (const bench::Way& way : bench::ways) {
    const auto pool = bench::make_gpubuf_pool(gpubuf::unlimited);
    const auto events = gpubuf::sim::call_count("cuEventRecord");
    const double ratio = bench::replay(trace, way, *pool, [](cudaStream_t stream) {
                           bench::check(gpubuf::sim::launch(stream, "work", {}, {}), "the launch");
                         }).reserved_over_live;
    fmt::print("{}: {:.3f} times the live bytes, and {} events\n", way.name, ratio,
               gpubuf::sim::call_count("cuEventRecord") - events);
    is_within &= ratio <= std::stod(argv[2]);
  }
  return is_within ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}

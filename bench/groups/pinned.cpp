// Getting pinned memory, from the system and from a warm pool.
#include <fmt/format.h>

#include "groups/groups.hpp"
#include "harness/table.hpp"

namespace bench {
namespace {

using Pinned = gpubuf::PinnedBuffer<std::byte>;

/// The host may not touch the memory before the stream has reached the allocation.
void* from_host_pool(std::size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  void* const data = malloc_async(bytes, pool, stream);
  synchronize(stream);
  return data;
}

/// Giving the memory back is not timed.
std::vector<Result> cold(std::size_t bytes) {
  const auto ours = [=](std::size_t) {
    const gpubuf::PinnedPool pool;
    Pinned buffer;
    const Timing timing = timed([&] { buffer = Pinned::uninitialized(bytes, pool); });
    buffer.reset();
    pool.trim();
    return timing;
  };
  const auto malloc_host = [=](std::size_t) {
    PinnedMemory memory;
    return timed([&] { memory = malloc_pinned(bytes); });
  };
  const auto host_pool = [=](std::size_t) {
    const RawStream stream = make_stream();
    const DriverPool pool = make_driver_pool(cudaMemLocationTypeHostNuma);
    void* data = nullptr;
    const Timing timing = timed([&] { data = from_host_pool(bytes, pool.get(), stream.get()); });
    check(cudaFreeAsync(data, stream.get()), "cudaFreeAsync");
    synchronize(stream.get());
    return timing;
  };
  return measure({{.name = "gpubuf", .sample = ours, .operations = 1},
                  {.name = "cudaMallocHost", .sample = malloc_host, .operations = 1},
                  {.name = "driver host pool", .sample = host_pool, .operations = 1}},
                 {.warm_up = 0, .budget_seconds = 0.3, .report_cpu = true});
}

std::vector<Result> warm(std::size_t bytes, unsigned threads) {
  Crew crew(threads);
  std::vector<RawStream> streams(threads);
  for (RawStream& stream : streams) stream = make_stream();
  DriverPool pool;

  const auto contender = [&](const char* name, auto operation) {
    return Contender{name, [&crew, operation](std::size_t count) {
                       return crew.run([&](unsigned member) {
                         for (std::size_t i = 0; i < count; ++i) operation(member);
                       });
                     }};
  };
  std::vector<Contender> contenders{
      contender("gpubuf", [=](unsigned) { const auto buffer = Pinned::uninitialized(bytes); }),
      contender("driver host pool", [&](unsigned member) {
        cudaStream_t stream = streams[member].get();
        check(cudaFreeAsync(from_host_pool(bytes, pool.get(), stream), stream), "cudaFreeAsync");
      })};
  contenders.back().begin = [&] { pool = make_driver_pool(cudaMemLocationTypeHostNuma); };
  if (threads == 1) {
    contenders.push_back(
        contender("cudaMallocHost", [=](unsigned) { const auto memory = malloc_pinned(bytes); }));
  }
  auto results = measure(contenders, {.warm_up = 2, .sample_seconds = 3e-3});
  synchronize_device();
  return results;
}

}  // namespace

void run_pinned(Report& report) {
  report.row("pinned/cold/1GiB", gib, [] { return cold(gib); });
  for (const unsigned threads : {1u, 8u}) {
    for (const std::size_t bytes : {4 * kib, mib}) {
      const char* const mode = threads == 1 ? "1-thread" : "8-threads";
      report.row(fmt::format("pinned/warm/{}/{}", mode, size_name(bytes)), 0,
                 [&] { return warm(bytes, threads); });
    }
  }
}

}  // namespace bench

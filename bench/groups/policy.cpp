// A buffer made and dropped under each policy, beside the calls that the policy wraps.
#include <gpubuf/label.hpp>

#include "groups/groups.hpp"
#include "harness/table.hpp"

namespace bench {
namespace {

template <gpubuf::AllocationPolicy Policy>
using Buffer = gpubuf::DeviceBuffer<std::byte, gpubuf::Owning, Policy>;

std::vector<Result> make_and_drop(std::size_t bytes) {
  const auto stream = gpubuf::Stream::create();
  const DriverPool owner = make_driver_pool();
  cudaMemPool_t pool = owner.get();
  cudaStream_t raw = stream;

  const Contender pooled =
      repeating("gpubuf Pooled", [&] { const Buffer<gpubuf::Pooled> buffer(bytes, stream); });
  const Contender labelled{"gpubuf Pooled, labelled", [&](std::size_t operations) {
                             const gpubuf::Label label("benchmark");
                             return pooled.sample(operations);
                           }};
  auto results = measure(
      {pooled, labelled,
       repeating("gpubuf MallocAsync",
                 [&] { const Buffer<gpubuf::MallocAsync> buffer(bytes, stream, pool); }),
       repeating(
           "cudaMallocAsync",
           [&] { check(cudaFreeAsync(malloc_async(bytes, pool, raw), raw), "cudaFreeAsync"); }),
       repeating("gpubuf Malloc", [&] { const Buffer<gpubuf::Malloc> buffer(bytes, stream); }),
       repeating("cudaMalloc", [&] { const DeviceMemory memory = malloc_device(bytes); })},
      {.warm_up = 2, .rounds = 31});
  stream.synchronize();
  return results;
}

}  // namespace

void run_policy(Report& report) {
  for (const std::size_t bytes : {4 * kib, 64 * mib}) {
    report.row("policy/" + size_name(bytes), 0, [&] { return make_and_drop(bytes); });
  }
}

}  // namespace bench
